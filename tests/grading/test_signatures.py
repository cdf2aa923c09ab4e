"""Functions whose signature does not say at once whether it is ours or TRL's."""

import pytest

from grpo_jax import Problem
from grpo_jax.grading.functions import RewardInputs, UserFunction


def values(function, answer):
    user, problems = UserFunction(function, role="reward", key=""), [Problem(id="a", question="?", answer=answer)]
    user.check_arguments(problems)
    return user.start(RewardInputs(texts=[answer], problems=problems))()


def decorated(function):
    return lambda *arguments, **keywords: function(*arguments, **keywords)


def as_for_trl(completions, answer, **_):
    return [text == gold for text, gold in zip(completions, answer, strict=True)]


def with_other_names(completions, tasks):
    return [text == task.answer for text, task in zip(completions, tasks, strict=True)]


@pytest.mark.parametrize("answer", ["7", ""])
@pytest.mark.parametrize("function", [as_for_trl, decorated(decorated(as_for_trl)), f"{__name__}:with_other_names"])
def test_each_gets_what_it_expects_however_it_is_wrapped_and_though_a_column_is_empty(function, answer):
    assert values(function, answer) == [True]
