"""One GRPO step: sample groups, reward them, and make its updates."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.grading.control_reward import ControlReward
from grpo_jax.grading.functions import TrainerState
from grpo_jax.grading.rewards import WeightedRewards
from grpo_jax.models.decoder import Decoder
from grpo_jax.sampling.rollouts import Response, RolloutGenerator
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.training.advantages import Advantage, Rewards, group_advantages, varies
from grpo_jax.training.early_stopping import StepRewards
from grpo_jax.training.learner import Batch, Learner, LogProbs
from grpo_jax.training.losses import LARGEST_LOG_RATIO, Aggregation, LossConfig, token_weights
from grpo_jax.training.order import draw
from grpo_jax.training.packing import Example
from grpo_jax.training.rewarding import RewardedGroup, reward_groups, reward_metrics, sample_rows, totals
from grpo_jax.training.step import StepResult


@dataclass(frozen=True, kw_only=True)
class AlgoConfig(LossConfig):
    """The papers are presets over these independent settings; `name` labels the preset in reports."""

    name: str = "grpo"
    group_size: int = 8
    advantage: Advantage = "standardised"
    aggregation: Aggregation = "sequence_mean"
    minibatches: int = 1
    passes: int = 1
    mask_cut_off: bool = False
    resampling_rounds: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.group_size >= 2, "algo.group_size must be at least 2: a sample is judged against its group.")
        require(self.minibatches >= 1 and self.passes >= 1, "algo.minibatches and algo.passes must be at least 1.")
        require(self.resampling_rounds >= 0, "algo.resampling_rounds must be 0 or more.")
        require(
            self.surrogate == "clipped" or (self.updates_per_step == 1 and self.ratio_level == "token"),
            "algo.surrogate=reinforce has no ratio, so it takes one update a rollout and no algo.ratio_level.",
        )

    @property
    def updates_per_step(self) -> int:
        return self.minibatches * self.passes

    @property
    def objective(self) -> LossConfig:
        return LossConfig(**{field.name: getattr(self, field.name) for field in fields(LossConfig)})


@dataclass(frozen=True, kw_only=True)
class GRPO:
    """With no rewards, a right answer earns 1. With no KL penalty there is no reference."""

    config: AlgoConfig
    decoding: SamplingParams
    generator: RolloutGenerator
    rewards: WeightedRewards | ControlReward | None
    reference: Decoder | None
    problems: Sequence[Problem]
    prompts_per_step: int
    steps: int
    seed: int

    def prepare(self, learner: Learner, step: int, cursor: int) -> Callable[[], StepResult]:
        started = time.perf_counter()
        return partial(self._finish, learner, self._roll_out(learner.decoder, step, cursor), started)

    def _finish(self, learner: Learner, groups: list[RewardedGroup], started: float) -> StepResult:
        rewards = totals(groups)
        sampled = time.perf_counter()
        # A stable sort: dynamic sampling keeps the first groups that vary, and without it all are kept.
        kept = np.sort(np.argsort(~varies(rewards), kind="stable")[: self.prompts_per_step])
        update_metrics = self._learn(learner, [groups[index].responses for index in kept], rewards[kept])
        responses = [response for group in groups for response in group.responses]
        graded = [one.grade.correct for one in responses if one.problem.answer or self.generator.custom_grader]
        lengths = [len(response.completion.token_ids) for response in responses]
        cut_off = np.reshape([response.cut_off for response in responses], rewards.shape)
        metrics: dict[str, Any] = {
            **reward_metrics(groups),
            "accuracy": float(np.mean(graded)) if graded else None,
            "entropy": float(np.average([one.completion.entropy for one in responses], weights=lengths)),
            **update_metrics,
            "flat_groups": float(np.mean(~varies(rewards))),
            "cut_off": float(cut_off.mean()),
            "grader_timeouts": sum(response.grade.timed_out for response in responses),
            "completion_tokens": sum(lengths),
            "completion_length": float(np.mean(lengths)),
            "sample_seconds": sampled - started,
            "update_seconds": time.perf_counter() - sampled,
        }
        rollout = StepRewards(rewards=rewards, cut_off=cut_off, masked=self.config.mask_cut_off)
        return StepResult(drawn=len(groups), metrics=metrics, samples=sample_rows(groups[0]), rollout=rollout)

    def _roll_out(self, decoder: Decoder, step: int, cursor: int) -> list[RewardedGroup]:
        """Groups for a step's prompts and, with dynamic sampling, for more until enough of them vary in reward."""
        groups: list[RewardedGroup] = []
        for _ in range(1 + self.config.resampling_rounds):
            start = cursor + len(groups)
            indices = draw(self.prompts_per_step, cursor=start, size=len(self.problems), seed=self.seed)
            # The place in the data order names the problem, since a small set can repeat one within a step.
            rng_seed = [(self.seed, step, start + offset) for offset in range(len(indices))]
            problems = [self.problems[index] for index in indices]
            new = self.generator.respond(decoder, problems, rng_seed, self.decoding, self.config.group_size)
            groups += reward_groups(new, self.rewards, self.generator, TrainerState(step - 1, self.steps), rng_seed)
            if varies(totals(groups)).sum() >= self.prompts_per_step:
                break
        return groups

    def _learn(self, learner: Learner, groups: list[list[Response]], rewards: Rewards) -> dict[str, Any]:
        temperature, parts = self.decoding.temperature, self.config.minibatches
        responses = [response for group in groups for response in group]
        advantages = group_advantages(rewards, self.config.advantage).ravel()
        shares = [share.ravel() for share in np.array_split(np.arange(len(responses)).reshape(rewards.shape), parts)]
        weights = np.concatenate([self._token_weights([responses[n] for n in share]) for share in shares])
        matters = (weights > 0) & ((advantages != 0) | bool(self.config.kl_coef))
        # The rest cannot change the gradient. One stays in any case, so that the log-prob gap is always measured.
        shares = [share[matters[share]] if matters[share].any() else share[:1] for share in shares]
        batches = [
            self._batch(learner, [responses[n] for n in share], weights[share], advantages[share]) for share in shares
        ]
        # Old log-probs are the trainer's own, from before any update. The first gradient yields its share of them.
        batches[1:] = [
            replace(batch, old_log_probs=learner.log_probs(learner.decoder, batch.examples, temperature))
            for batch in batches[1:]
        ]
        updates, clipped = [], 0
        for _ in range(self.config.passes):
            for index, batch in enumerate(batches):
                gradient = learner.gradient(batch, self.config.objective, temperature)
                if batch.old_log_probs is None:
                    batches[index] = replace(batch, old_log_probs=gradient.log_probs)
                updates.append(learner.apply(gradient))
                clipped += gradient.clipped
                del gradient  # As large as the weights: freed before the next is made.

        old = _joined([batch.old_log_probs for batch in batches])
        sampler = np.concatenate([responses[n].completion.log_probs for share in shares for n in share])
        kl = None
        if self.reference is not None:
            to_reference = _joined([batch.reference_log_probs for batch in batches]) - old
            kl = float(np.mean(np.expm1(np.minimum(to_reference, LARGEST_LOG_RATIO)) - to_reference))
        return {
            "kl": kl,
            "logprob_gap": float(np.abs(sampler - old).mean()),
            "loss": float(np.mean([update["loss"] for update in updates])),
            "grad_norm": float(np.mean([update["grad_norm"] for update in updates])),
            "learning_rate": updates[-1]["learning_rate"],
            "clipped": clipped / (sum(len(one.completion.token_ids) for one in responses) * self.config.passes),
        }

    def _token_weights(self, responses: list[Response]) -> np.ndarray:
        masked = [self.config.mask_cut_off and response.cut_off for response in responses]
        lengths = np.where(masked, 0, [len(response.completion.token_ids) for response in responses])
        return token_weights(lengths, self.config.aggregation, self.decoding.max_new_tokens)

    def _batch(self, learner: Learner, responses: list[Response], weights: np.ndarray, advantages: np.ndarray) -> Batch:
        examples = [Example(response.prompt, response.completion.token_ids) for response in responses]
        temperature = self.decoding.temperature
        reference = None if self.reference is None else learner.log_probs(self.reference, examples, temperature)
        return Batch(examples=examples, weights=weights, advantages=advantages, reference_log_probs=reference)


def _joined(parts: Sequence[LogProbs | None]) -> np.ndarray:
    return np.concatenate([log_probs for part in parts for log_probs in part or ()], dtype=np.float64)
