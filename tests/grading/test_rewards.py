import sys

import pytest

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError
from grpo_jax.grading.functions import RewardInputs
from grpo_jax.grading.rewards import RewardConfig, load_rewards

PROBLEMS = [Problem(id="first", question="q", answer="1"), Problem(id="second", question="q", answer="0")]


@pytest.fixture
def reward(write, tmp_path, monkeypatch):
    def returning(expression, spec="mine:score"):
        write("mine.py", f"import numpy\ndef score(responses, problems):\n    return {expression}\n")
        return load_rewards(RewardConfig(function=spec))(RewardInputs(texts=["1", "two"], problems=PROBLEMS))[
            :, 0
        ].tolist()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield returning
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    "expression",
    ["[r == p.answer for r, p in zip(responses, problems)]", "numpy.array([1, 0])", "(numpy.float32(1), 0)"],
)
def test_numbers_of_any_kind_become_floats(reward, expression):
    assert repr(reward(expression)) == "[1.0, 0.0]"


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("[1, float('nan')]", r"nan for row 1 \(problem second\)"),
        ("[float('inf'), 1]", "inf for row 0"),
        ("[1, 1e300]", "row 1"),
        ("[1, None]", "None for row 1"),
        ("[1, '1']", "'1' for row 1"),
        ("[1]", "1 values for 2 responses"),
        ("1.0", "a float"),
        ("[int(r) for r in responses]", r"ValueError.*mine\.py, line 3 for row 1"),
    ],
)
def test_a_bad_reward_names_the_function_and_the_row(reward, expression, message):
    with pytest.raises(InputError, match=f"mine:score .*{message}"):
        reward(expression)


@pytest.mark.parametrize(
    ("spec", "message"),
    [("mine", "module:name"), ("absent:score", "cannot import absent"), ("mine:scor", "no function scor")],
)
def test_a_function_that_cannot_be_found_is_refused(reward, spec, message):
    with pytest.raises(InputError, match=message):
        reward("[1, 0]", spec)
