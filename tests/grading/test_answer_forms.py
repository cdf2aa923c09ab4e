import pytest

from grpo_jax.data.answer_forms import FORMS
from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig
from grpo_jax.errors import InputError
from grpo_jax.grading.grader import grade
from grpo_jax.grading.verifier import answer_text, grade_replies, solution_text

PROBLEM = Problem(id="1", question="20 + 4?", answer="24", solution="Adding gives \\boxed{24}.")


def graded(grader, form, reply, finished=True, **settings):
    return grade_replies(grader, [reply], [PROBLEM], [finished], PromptConfig(answer_format=form, **settings))[0]


@pytest.mark.parametrize(
    ("form", "reply", "correct", "lenient"),
    [
        ("answer_line", "20 and 4.\nAnswer: 24", True, True),
        ("answer_line", "**Answer:** $24$.\r\n", True, True),
        ("answer_line", "**Final Answer: 24**.", True, True),
        ("answer_line", "### ANSWER:\n\\[\n24\n\\]", True, True),
        ("answer_line", "Add them. Answer: it is \\boxed{24}", True, True),
        ("answer_line", "Answer: 23\nNo.\nAnswer: 24\nI checked 3 times.", True, True),
        ("answer_line", "Answer: 24\nNo.\nAnswer: 23", False, False),
        ("answer_line", "Answer: 23 or 24", False, False),
        ("answer_line", "\\boxed{24}\nAnswer: 23", False, False),
        ("answer_line", "A wrong answer: 24", False, True),
        ("answer_line", "So \\boxed{24}, by rule 3.", False, True),
        ("answer_line", "Answer:", False, False),
        ("answer_line", "Answer: **24** dollars", True, True),
        ("answer_line", "**Answer:** **24** dollars.", True, True),
        ("answer_line", "Answer: **24** million", False, False),
        ("answer_line", "Answer: **24** or **23**", False, False),
        ("answer_line", "Answer: **2**4", False, False),
        ("answer_line", "Answer: `24`", True, True),
        ("answer_line", "Answer: `23` `24`", False, False),
        ("answer_line", "Answer: __24__", True, True),
        ("answer_line", "✅ Answer: 24", True, True),
        ("answer_line", "### 🎯 **Final Answer:** 24 ✅", True, True),
        ("answer_line", "### Final Answer\n24", True, True),
        ("answer_line", "**Answer**\r\n\r\nThe answer is **24**.", True, True),
        ("answer_line", "Answer: 24\n### Final Answer\n23", False, False),
        ("answer_line", "### Answer check\n24", False, True),
        ("answer_line", "Final Answer: The final answer is $24$. I hope it is correct.", True, True),
        ("answer_line", "Final Answer: The final answer is $23$ or $24$. I hope it is correct.", False, False),
        ("answer_line", "Final Answer: The final answer is $24$. Or it is $23$.", False, False),
        ("answer_line", "Answer: The answer is not 24.", False, False),
        ("hashes", "#### 24\n#### Explanation", True, True),
        ("hashes", "#### 24\n#### **Verification:**\nTake 4 away.", True, True),
        ("hashes", "#### 24\n#### Twelve", False, False),
        ("hashes", "#### 24\n#### Explanation: 23", False, False),
        ("hashes", "#### Step 1\nAdd.\n#### 24", True, True),
        ("hashes", "They make 24. ####24\n", True, True),
        ("hashes", "#### 24\n#### 23", False, False),
        ("hashes", "#### 24 25", False, False),
        ("hashes", "### 24", False, True),
        ("hashes", "Answer: 24", False, True),
        ("tags", "<answer>\n24\n</answer>", True, True),
        ("tags", "I use <answer> tags. <answer>So \\boxed{24}.</answer> Done", True, True),
        ("tags", "<answer>24</answer><answer>23", True, True),
        ("tags", "<answer>24</answer><answer>23</answer>", False, False),
        ("tags", "<answer>23, 24</answer>", False, False),
        ("tags", "<answer>24", False, True),
        ("boxed", "Answer: 24", False, True),
    ],
)
def test_the_last_answer_in_the_chosen_form_counts(grader, form, reply, correct, lenient):
    result = graded(grader, form, reply)
    assert (result.correct, result.lenient) == (correct, lenient)


@pytest.mark.parametrize(
    ("form", "reply", "correct"),
    [
        ("answer_line", "Answer: 24", False),
        ("answer_line", "Answer: 24\nAnd now", True),
        ("hashes", "#### 24", False),
        ("tags", "<answer>24</answer>", True),
    ],
)
def test_an_answer_that_was_cut_off_does_not_count(grader, form, reply, correct):
    assert graded(grader, form, reply, finished=False).correct == correct


@pytest.mark.parametrize("line", ["x**2 + y**2", "**x**2 + y**2**", "`x**2 + y**2`"])
def test_pythons_power_is_not_taken_for_bold(line):
    assert FORMS["answer_line"].find(f"Answer: {line}", True) == "x**2 + y**2"


@pytest.mark.parametrize("opening", ["<think>", ""])
@pytest.mark.parametrize("form", [*FORMS, "bare"])
def test_only_what_follows_the_thinking_counts(grader, form, opening):
    right = answer_text(PROBLEM, PromptConfig(answer_format=form))
    assert graded(grader, form, f"{opening}{right.replace('24', '23')}\n</think>{right}").correct
    assert not graded(grader, form, f"{opening}{right}\n</think>I give up.").lenient
    assert not graded(grader, form, f"{opening}a</think>{right}\n<think>b</think>").lenient


@pytest.mark.parametrize("form", FORMS)
def test_what_sft_teaches_is_graded_right(grader, form):
    for start in ("", "So", "So\n", FORMS[form].opening, FORMS[form].opening.strip()):
        taught = answer_text(PROBLEM, PromptConfig(answer_format=form, reply_start=start))
        assert graded(grader, form, start + taught, reply_start=start).answer == "24"
    solution = solution_text(PROBLEM, PromptConfig(answer_format=form))
    assert solution.startswith(PROBLEM.solution) and graded(grader, form, solution).correct


@pytest.mark.parametrize("piece", ["<answer>", "Answer:", "Answer: \\[", "\n", "#", "* ", "\\"])
def test_a_response_stuck_in_a_loop_has_no_right_answer(piece):
    assert not any(grade([piece * 20_000], ["24"], answer_format=form)[0].lenient for form in FORMS)


def test_the_public_function_takes_a_form():
    assert grade(["#### 24"], ["24"], answer_format="hashes")[0].correct
    with pytest.raises(InputError, match="boxed, answer_line, hashes, tags"):
        grade(["24"], ["24"], answer_format="last")
