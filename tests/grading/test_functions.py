"""Rewards and graders in both signatures."""

import asyncio
import sys
from functools import partial

import numpy as np
import pytest

from grpo_jax import InputError, Problem
from grpo_jax.grading.functions import RewardInputs, TrainerState
from grpo_jax.grading.rewards import RewardConfig, load_rewards
from grpo_jax.grading.verifier import GradingConfig, load_grader
from grpo_jax.training.advantages import group_advantages

CHAT = ({"role": "user", "content": "q"},)
PROBLEMS = [
    Problem(id="a", question="q", answer="1", messages=CHAT, columns={"nums": [1, 2]}),
    Problem(id="b", question="p", answer="2", columns={"answer": 2}),
]
REPLIES = RewardInputs(texts=["So x", "So yy"], problems=PROBLEMS, token_ids=[[5], [6, 7]], reply_start="So ")


def rewards(*functions, weights=None):
    return load_rewards(RewardConfig(), functions, weights)


def test_a_trl_reward_gets_what_trl_gives_it():
    seen = {}

    def reward(completions, **kwargs):
        seen.update(kwargs, completions=completions)
        kwargs["nums"][0].pop()
        return [0, 1]

    rewards(reward)(REPLIES)
    assert seen["completions"] == [[{"role": "assistant", "content": "x"}], "yy"]
    assert seen["prompts"] == [list(CHAT), "p"]
    assert (seen["completion_ids"], seen["answer"], seen["nums"][1]) == ([[5], [6, 7]], ["1", 2], None)
    assert seen["trainer_state"] == TrainerState() and "solution" not in seen
    assert PROBLEMS[0].columns["nums"] == [1, 2]


def test_every_kind_of_callable_is_named_and_weighted():
    class Length:
        def __call__(self, completion_ids):
            return np.array([len(ids) for ids in completion_ids])

    def scaled(responses, problems, scale):
        return [scale, None]

    mixed = rewards(Length(), partial(scaled, scale=4), lambda r, p: [0, 1], lambda **k: [1, 0], weights=[1, 0.5, 3, 0])
    assert list(mixed.functions) == ["Length", "scaled", "lambda", "lambda_2"]
    assert mixed.total(mixed(REPLIES)).tolist() == [3, 5]


def test_async_rewards_run_together_even_inside_a_running_loop():
    barrier = asyncio.Barrier(2)

    async def waiting(completions, **kwargs):
        await asyncio.wait_for(barrier.wait(), 10)
        return [1, 2]

    async def cell():
        return rewards(waiting, waiting)(REPLIES)

    assert asyncio.run(cell()).tolist() == [[1, 1], [2, 2]]


def test_a_response_that_no_reward_applies_to_is_left_out_of_its_group():
    lone = rewards(lambda completions: [None, 1])
    assert np.isnan(lone.total(lone(REPLIES))).tolist() == [True, False]
    advantages = group_advantages(np.array([[1, np.nan, 0], [np.nan, 1, np.nan], [np.nan] * 3]), "standardised")
    np.testing.assert_allclose(advantages, [[0.5**0.5, 0, -(0.5**0.5)], [0] * 3, [0] * 3], atol=1e-6)


def test_an_async_rewards_error_names_it_its_line_and_the_row():
    async def inverse(completions, answer, **kwargs):
        return [1 / (int(one) - 2) for one in answer]

    with pytest.raises(InputError, match=r"inverse raised ZeroDivisionError.*test_functions.py.*row 1 \(problem b\)"):
        rewards(inverse)(REPLIES)


def test_a_function_that_exits_or_is_cancelled_is_named(write, tmp_path, monkeypatch):
    async def leaves(completions, **kwargs):
        sys.exit(0)

    async def cancelled(completions, **kwargs):
        raise asyncio.CancelledError

    for function, message in [
        (lambda responses, problems: sys.exit(), r"lambda called sys.exit\(\) at .*test_functions.py.*row 0"),
        (leaves, r"leaves called sys.exit\(0\) at .*test_functions.py"),
        (cancelled, "cancelled raised CancelledError"),
    ]:
        with pytest.raises(InputError, match=message):
            rewards(function)(REPLIES)
    write("script.py", "raise SystemExit")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"cannot import script .*SystemExit"):
        rewards("script:reward")


def test_a_missing_column_is_named_before_any_call():
    with pytest.raises(InputError, match=r"cannot be called.*'target'.*nums"):
        rewards(lambda completions, target: 1 / 0).functions["lambda"].check_arguments(PROBLEMS)


@pytest.mark.parametrize(
    ("functions", "weights", "message"),
    [([len], [1, 2], "for 1 reward"), ([len], [np.nan], "finite"), ([], [1], "for 0"), ([3], None, "not 3")],
)
def test_bad_lists_are_refused(functions, weights, message):
    with pytest.raises(InputError, match=message):
        rewards(*functions, weights=weights)


@pytest.mark.parametrize("verdict", [1.5, None, "yes"])
def test_a_grader_must_say_right_or_wrong(verdict):
    with pytest.raises(InputError, match=r"grader lambda returned .* for row 1.*True or False"):
        load_grader(GradingConfig(), lambda responses, problems: [np.True_, verdict])(REPLIES)


def test_a_module_in_the_current_directory_is_found_without_touching_the_path(write, tmp_path, monkeypatch):
    write("nearby.py", "def right(responses, problems):\n    return [1, False]\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", path := [entry for entry in sys.path if entry not in ("", ".")])
    before = list(path)
    grades = load_grader(GradingConfig(function="nearby:right"))(REPLIES)
    del sys.modules["nearby"]
    assert grades == [True, False] and sys.path == before
