import numpy as np
import pytest

from grpo_jax.training.early_stopping import StallCounters, StepRewards

VARIED, WRONG, RIGHT = [0, 1, 0, 0], [0] * 4, [1] * 4


def rollout(*groups, prompts=8, cut_off=0.0, masked=False):
    """The groups repeat. The last replies are those that are cut off."""
    rewards = np.resize(np.array(groups, float), (prompts, 4))
    cut = np.arange(rewards.size)[::-1].reshape(rewards.shape) < cut_off * rewards.size
    return StepRewards(rewards=rewards, cut_off=cut, masked=masked)


def first_stall(rollouts):
    tally = StallCounters()
    for step, one in enumerate(rollouts, start=1):
        tally = tally.after(one)
        if tally.stall():
            return step, tally.stall()
    return None, ""


@pytest.mark.parametrize(("prompts", "steps"), [(2, 128), (8, 32), (32, 8), (256, 3)])
def test_flat_rewards_are_counted_in_groups(prompts, steps):
    step, why = first_stall([rollout(WRONG, prompts=prompts)] * 200)
    assert step == steps and f"last {prompts * steps} groups" in why and "mean reward 0)" in why


def test_one_group_that_varies_begins_the_count_again():
    rare = [*[rollout(WRONG)] * 31, rollout(VARIED, *[WRONG] * 7)]
    assert first_stall(rare * 4) == (None, "")
    step, why = first_stall(rare + [rollout(WRONG)] * 40)
    assert step == 64 and "Lower train.learning_rate" in why


@pytest.mark.parametrize("settled", [[RIGHT], [RIGHT, RIGHT, RIGHT, WRONG]], ids=["all right", "most right"])
def test_a_model_that_has_learnt_its_problems_goes_on(settled):
    assert first_stall([rollout(VARIED), *[rollout(*settled)] * 100]) == (None, "")


@pytest.mark.parametrize(
    ("groups", "earned"), [([RIGHT], "reward 1)"), ([RIGHT, WRONG], "reward 0.5)"), ([[np.nan] * 4], "no reward")]
)
def test_a_model_whose_groups_never_varied_stops_whatever_it_earns(groups, earned):
    step, why = first_stall([rollout(*groups)] * 40)
    assert step == 32 and earned in why and "Check the reward" in why


@pytest.mark.parametrize(("prompts", "steps"), [(8, 4), (256, 1)])
def test_a_base_model_that_is_nearly_always_cut_off_stops_at_once(prompts, steps):
    one_finished_right = [[1, 0, 0, 0], *[WRONG] * (prompts - 1)]
    step, why = first_stall([rollout(*one_finished_right, prompts=prompts, cut_off=0.96)] * 9)
    assert step == steps and "Raise sampling.max_new_tokens" in why


def test_cutting_off_is_no_reason_where_it_is_partial_or_late_or_the_replies_still_earn():
    assert first_stall([rollout([1, 0, 0, 0], *[WRONG] * 7, cut_off=0.8)] * 9)[0] is None
    assert first_stall([rollout(VARIED)] * 4 + [rollout(WRONG, cut_off=1)] * 20)[0] is None
    assert first_stall([rollout(VARIED, cut_off=1)] * 9)[0] is None
    assert first_stall([rollout(VARIED, cut_off=1, masked=True)] * 9)[0] == 4
