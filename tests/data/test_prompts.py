import re

import pytest

from grpo_jax.data.answer_forms import FORMS
from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig, require_graded_form, user_message
from grpo_jax.errors import InputError
from grpo_jax.runs.identity import identifying


def test_choices_are_lettered_between_the_question_and_the_instruction():
    problem = Problem(id="1", question="Is {x} odd?", answer="B", choices=("yes", "no"))
    message = user_message(problem, PromptConfig(instruction="Use \\boxed{}."))
    assert message == "Is {x} odd?\n\nA. yes\nB. no\n\nUse \\boxed{}."


def test_an_empty_instruction_leaves_the_bare_question():
    assert user_message(Problem(id="1", question="2 + 2?", answer="4"), PromptConfig(instruction="")) == "2 + 2?"


def asking(*questions):
    return [Problem(id=str(number), question=question, answer="4") for number, question in enumerate(questions)]


def refusal_of(problems, **settings):
    try:
        require_graded_form(problems, PromptConfig(**settings))
    except InputError as error:
        return str(error)
    return ""


@pytest.mark.parametrize("form", FORMS)
def test_the_instruction_asks_for_the_form_that_is_graded_and_no_other(form):
    message = user_message(*asking("2 + 2?"), PromptConfig(answer_format=form))
    assert [name for name, each in FORMS.items() if each.request.search(message)] == [form]


@pytest.mark.parametrize(
    ("request_", "form"),
    [
        ('Close with a line saying "Answer: X".', "answer_line"),
        ("Your last line must have the form Answer: $RESULT", "answer_line"),
        ("End like so.\nFinal answer: <number>", "answer_line"),
        ('Put the result after "####".', "hashes"),
        ("Write the result after #### at the end.", "hashes"),
        ("Q: 1 + 1?\nOne and one.\n#### 2", "hashes"),
        ("Reply as <think>...</think><answer>...</answer>.", "tags"),
    ],
)
def test_prompts_that_ask_for_another_form_are_refused_with_its_setting(request_, form):
    problems = asking(f"{request_}\n\n2 + 2?", f"{request_}\n\n3 + 1?", "1 + 3?")
    assert re.match(f"2 of 3 prompts.*prompt.answer_format={form} ", refusal_of(problems))
    assert refusal_of(problems, answer_format=form) == refusal_of(problems, check_answer_format=False) == ""
    for key in ("system", "instruction"):
        assert f"={form} " in refusal_of(asking("2 + 2?"), **{key: request_})


def test_prompts_that_ask_for_a_box_are_refused_under_another_form():
    assert "prompt.answer_format=boxed" in refusal_of(asking("2 + 2? Use \\boxed{}."), answer_format="tags")


def test_turning_the_check_off_makes_no_other_run():
    on, off = (PromptConfig(check_answer_format=check).settled(asks_for_box=True) for check in (True, False))
    assert identifying("prompt", on) == identifying("prompt", off)


@pytest.mark.parametrize(
    "question",
    [
        "Question: 2 + 2?\nAnswer:",
        "#### Problem 3\n2 + 2?",
        "Choose the best answer: 3 or 4",
        'End "Answer: \\boxed{N}".',
    ],
)
def test_other_prompts_pass(question):
    assert refusal_of(asking(question)) == ""
