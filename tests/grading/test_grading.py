import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_jax.data.boxes import last_box
from grpo_jax.data.problem import Problem
from grpo_jax.data.splits import DataConfig, load_splits
from grpo_jax.errors import InputError
from grpo_jax.grading.comparison import SymbolicCheck, compare
from grpo_jax.grading.grader import Grade, Grader, grade

DRUGS = Problem(id="1", question="Which?", answer="B", choices=("Insulin", "Aspirin", "E. coli", "Vitamin A or D"))


def problem(answer, question=""):
    return Problem(id="1", question=question, answer=answer)


def boxed(answer):
    return f"So \\boxed{{{answer}}}."


@pytest.mark.parametrize(
    ("response", "correct", "lenient"),
    [
        ("we have 7 apples", False, True),
        ("we have 7 apples, or 8", False, False),
        (r"\boxed{3} no, \boxed{7}", True, True),
        (r"\boxed{7} no, \boxed{3}", False, False),
        (r"\boxed{3}, which is not 7", False, False),
        (r"\boxed{7 \text{ (or 6)}}", False, False),
        (r"\boxed{7", False, True),
        (r"\boxed{7}, or rather \boxed{1", False, False),
        (r"\boxed{3 and then \boxed{7}", True, True),
        (r"<think>Perhaps \boxed{7}, but", False, False),
        (r"\fbox{7}", True, True),
        (r"\boxed{\boxed{7}}", True, True),
        ("", False, False),
    ],
)
def test_the_last_box_is_the_answer(response, correct, lenient):
    (result,) = grade([response], ["7"])
    assert (result.correct, result.lenient) == (correct, lenient)


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("5.", "5"),
        (r"1\,000", "1000"),
        (r"\$1{,}000.00", r"1,\!000"),
        (r"50\%", "50"),
        ("0.5", r"50\%"),
        (r"\dfrac12", "0.5"),
        (r"1\frac{1}{2}", "3/2"),
        (r"1.5 \times 10^3", "1500"),
        ("−3", "-3"),
        (r"90^\circ", r"90\text{ degrees}"),
        (r"12 \text{ cm}^2", "12"),
        ("18 dollars", "18"),
        (r"5\text{ ft}", r"5\mbox{ feet}"),
        ("x = 5", "5"),
        (r"6\times7=42", "42"),
        ("10_{2}", "10_2"),
        ("101", "101_2"),
        ("evelyn", r"\text{Evelyn}"),
        ("B. aspirin", "B"),
        ("C", r"\text{(C)}"),
        (r"\sqrt{12}", r"2\sqrt3"),
        ("(x+1)^2", "x^2+2x+1"),
        (r"\sin^2 x + \cos^2 x + y", "1+y"),
        ("2^{10}", "1024"),
        ("3, 1", "1,3"),
        (r"(0.5, \infty)", r"\left(\frac12,\infty\right)"),
        (r"2 \le x \le 3", "[2,3]"),
        ("5i+6", "6+5i"),
        (r"\begin{pmatrix} 1/2 \\ 2 \end{pmatrix}", r"\begin{pmatrix}0.5\\2\end{pmatrix}"),
    ],
)
def test_other_spellings_of_the_gold_answer_are_right(grader, answer, gold):
    assert grader.grade([boxed(answer)], [problem(gold)]) == [Grade(True, True, False, answer)]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("2", r"2\sqrt{3}"),
        ("2t", "2"),
        ("2 xy", "2"),
        (r"2\mathrm{i}", "2"),
        ("1 2", "3"),
        ("1 2", "12"),
        (r"\frac{1}{2^{98}}", r"\frac{1}{2^{99}}"),
        (r"\frac{1}{2^{2000}}", r"\frac{1}{2^{2001}}"),
        ("10_3", "10_2"),
        (r"5\text{ million}", "5"),
        ("5 million", "5"),
        (r"5\text{ or more}", "5"),
        (r"5\text{ cm}", r"5\text{ m}"),
        (r"4:30\text{ a.m.}", r"4:30\text{ p.m.}"),
        ("4:30", "2:15"),
        ("listen", "silent"),
        ("ABC", "CBA"),
        ("0.333333", r"\frac13"),
        ("12345678901234567890", "12345678901234567891"),
        ("(1,2)", "(2,1)"),
        ("[1,2]", "(1,2)"),
        ("x=6, x=7", "7"),
        ("", ""),
    ],
)
def test_lookalikes_are_wrong_either_way_round(grader, one, other):
    grades = grader.grade([boxed(one), boxed(other)], [problem(other), problem(one)])
    assert [(result.lenient, result.timed_out) for result in grades] == [(False, False)] * 2


@pytest.mark.parametrize(
    ("answer", "gold"),
    [(r"6\times7", "42"), ("40 + 2", "42"), ("50-8", "42"), ("6(7)", "42"), ("84/2", "42"), ("2^{10}", "1024")],
)
def test_restating_the_question_earns_nothing(grader, answer, gold):
    assert not grader.grade([boxed(answer)], [problem(gold, f"What is ${answer}$?")])[0].lenient


@pytest.mark.parametrize("answer", ["B", "b", "(B)", r"\text{B}", "B. aspirin", "B) Aspirin", "Option B", "aspirin"])
def test_a_choice_is_named_by_its_letter_or_text(answer):
    assert grade([boxed(answer)], [DRUGS])[0].correct


@pytest.mark.parametrize("answer", ["A", "2", "B or C", "B, C", "(B) or (C)", "B. Insulin", "B. aspirin, C. E. coli"])
def test_a_wrong_or_hedged_choice_is_wrong(answer):
    assert not grade([boxed(answer)], [DRUGS])[0].lenient


def test_a_choice_that_begins_like_a_label_is_read_as_text():
    bacteria = Problem(id="1", question="Which?", answer="C", choices=DRUGS.choices)
    assert grade([boxed("E. coli")], [bacteria])[0].correct


@pytest.mark.parametrize("gold", ["AC", "A, C"])
def test_several_right_choices_are_a_set_of_letters(gold):
    both = Problem(id="1", question="Which?", answer=gold, choices=DRUGS.choices)
    grades = grade([boxed(answer) for answer in ("C, A", "AC", "A", "A or C", "A, B, C")], [both] * 5)
    assert [result.correct for result in grades] == [True, True, False, False, False]


def test_a_stated_choice_counts_only_as_lenient():
    assert grade(["The answer is B."], [DRUGS]) == [Grade(False, True, False, None)]


def test_a_response_is_never_run_as_python(grader, tmp_path):
    attack = f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    grades = grader.grade([boxed(attack), attack, boxed("len([1,2])*x")], [problem("2x")] * 3)
    assert not any(result.lenient for result in grades)
    assert not list(tmp_path.iterdir())


def test_mistaken_arguments_are_refused():
    with pytest.raises(InputError, match="2 responses and 1 answers"):
        grade(["a", "b"], ["1"])
    with pytest.raises(InputError, match="two lists"):
        grade("7", "7")
    with pytest.raises(InputError, match="timeout"):
        Grader(timeout=0)


@given(st.integers(-(10**30), 10**30), st.integers(-2, 2))
def test_integers_are_compared_exactly_and_without_a_worker(value, error):
    assert compare(f"{value + error:,}", problem(str(value))) is (error == 0)


PIECES = [r"\frac", r"\text{", r"\sqrt", r"\overline{", r"\{", r"\}", r"\approx", " cm", "e9", "(B)", " or ", "pm"]
latex = st.lists(st.sampled_from([*"019.,{}()[]^_=%$/-*:|<x B\\٣²√°", *PIECES]), max_size=12).map("".join)


@given(latex, latex, latex)
def test_any_text_gets_a_verdict_or_goes_to_algebra(answer, gold, question):
    assert isinstance(compare(answer, problem(gold, question)), bool | SymbolicCheck)


def test_agrees_with_the_published_gsm8k_verdicts(grader, real_data):
    rows = [json.loads(line) for line in (real_data / "graded/gsm8k_gpt3.jsonl").read_bytes().splitlines()]
    responses = []
    for row in rows:
        working, marker, answer = row["response"].rpartition("A: ")
        responses.append(working + boxed(answer) if marker else answer)
    grades = grader.grade(responses, [problem(row["gold"]) for row in rows])
    assert [result.correct for result in grades] == [row["correct"] for row in rows]


def test_agrees_with_math_verify_on_its_own_cases_but_for_several_boxes(grader, real_data):
    rows = [json.loads(line) for line in (real_data / "graded/math_verify_cases.jsonl").read_bytes().splitlines()]
    rows = [row for row in rows if last_box(row["response"]) is not None]
    golds = [problem(last_box(row["gold"]) or row["gold"]) for row in rows]
    grades = grader.grade([row["response"] for row in rows], golds)
    differing = [row["correct"] for row, result in zip(rows, grades, strict=True) if result.correct != row["correct"]]
    assert (len(rows), differing) == (94, [True] * 17)


def test_a_thousand_math_solutions_are_right_for_their_own_problem_only(real_data):
    problems = load_splits(DataConfig(name="math500", path=str(real_data)), None, with_train=False).test
    others = problems[1:] + problems[:1]
    with Grader(workers=2) as grader:
        grades = grader.grade([p.solution for p in problems + others], problems * 2)
    same_answer = [a.answer == b.answer.removeprefix("x=") for a, b in zip(problems, others, strict=True)]
    assert [result.correct for result in grades] == [True] * 500 + same_answer
