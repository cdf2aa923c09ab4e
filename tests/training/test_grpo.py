"""GRPO's step, on rollouts that are made by hand."""

from functools import partial

import numpy as np
import pytest

from grpo_jax import Problem
from grpo_jax.grading.grader import Grade
from grpo_jax.sampling.rollouts import Rollout
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.training.advantages import group_advantages
from grpo_jax.training.grpo import GRPO, AlgoConfig
from grpo_jax.training.rewarding import reward_groups
from tests import tiny

PROBLEM = Problem(id="1", question="?", answer="1")


def step_on(model, *completions):
    """Each completion is its sampled tokens and then those that are masked. The first is the right one."""
    group = [
        Rollout(
            problem=PROBLEM,
            text="",
            prompt_ids=[1, 2],
            completion_ids=sampled + masked,
            loss_mask=[True] * len(sampled) + [False] * len(masked),
            log_probs=[-5.0] * len(sampled) + [0.0] * len(masked),
            entropy=1.0,
            cut_off=False,
            grade=Grade(correct=not index, lenient=False, timed_out=False, answer=None),
        )
        for index, (sampled, masked) in enumerate(completions)
    ]
    config = AlgoConfig(group_size=len(group), kl_coef=0.5, passes=2)
    algorithm = GRPO(
        sample=lambda *_: [group],
        reward=partial(reward_groups, rewards=None, reply_start="", steps=1),
        advantage=partial(group_advantages, kind="standardised"),
        loss=config.objective,
        reference=tiny.decoder(model),
        config=config,
        sampling=SamplingParams(),
        problems=[PROBLEM],
        prompts_per_step=1,
        seed=0,
    )
    metrics = algorithm.step(tiny.learner(model, tiny.TrainConfig(learning_rate=1e-2)), 1, 0).metrics
    return {name: value for name, value in metrics.items() if "seconds" not in name}


def test_masked_tokens_are_in_no_loss_length_or_metric(tiny_model):
    plain = step_on(tiny_model, ([3, 4], []), ([5, 6, 7], []))
    assert step_on(tiny_model, ([3, 4], [8, 9, 10]), ([5, 6, 7], [11])) == pytest.approx(plain, abs=1e-5)
    assert not np.isclose(step_on(tiny_model, ([3, 4, 8], []), ([5, 6, 7], []))["grad_norm"], plain["grad_norm"])
