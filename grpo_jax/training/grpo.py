"""GRPO: sample groups of completions, reward them, compare each with its group, and update the policy."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, get_args

import numpy as np

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.models.decoder import Decoder
from grpo_jax.sampling.rollouts import RngSeed, Rollout
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.training.advantages import Advantage, Rewards, varies
from grpo_jax.training.early_stopping import StepRewards
from grpo_jax.training.learner import Batch, Learner, LogProbs
from grpo_jax.training.losses import LARGEST_LOG_RATIO, Aggregation, LossConfig, token_weights
from grpo_jax.training.packing import TokenizedExample
from grpo_jax.training.rewarding import RewardedGroup, reward_metrics, sample_rows, totals
from grpo_jax.training.step import StepResult, draw


@dataclass(frozen=True, kw_only=True)
class AlgoConfig(LossConfig):
    """The settings of GRPO and its relatives. Each paper is a preset of them, which `name` labels in reports.

    `loss` is the user's own surrogate, as module:name, and `advantage` may be one too. Over the last `overlong_buffer`
    tokens that a completion may have, its reward falls by up to 1.
    """

    name: str = "grpo"
    loss: str | None = None
    group_size: int = 8
    advantage: str = "standardised"
    aggregation: Aggregation = "sequence_mean"
    minibatches: int = 1
    passes: int = 1
    mask_cut_off: bool = False
    resampling_rounds: int = 0
    overlong_buffer: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.group_size >= 2, "algo.group_size must be at least 2: a sample is judged against its group.")
        require(self.minibatches >= 1 and self.passes >= 1, "algo.minibatches and algo.passes must be at least 1.")
        require(self.resampling_rounds >= 0, "algo.resampling_rounds must be 0 or more.")
        require(self.overlong_buffer >= 0, "algo.overlong_buffer must be 0 or more.")
        require(
            ":" in self.advantage or self.advantage in get_args(Advantage),
            f"algo.advantage={self.advantage} is not one of {', '.join(get_args(Advantage))}, or module:function.",
        )
        require(
            self.loss or self.surrogate != "reinforce" or (self.updates_per_step == 1 and self.ratio_level == "token"),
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
    """The algorithm, given its source of rollouts, its rewards, its advantage function and its loss.

    `reference` is the model that the KL penalty is measured from, if the loss needs it. `all_graded` says that a
    problem needs no answer to count towards accuracy.
    """

    sample: Callable[[Decoder, Sequence[Problem], Sequence[RngSeed]], list[list[Rollout]]]
    reward: Callable[[list[list[Rollout]], int, Sequence[RngSeed]], list[RewardedGroup]]
    advantage: Callable[[Rewards], Rewards]
    loss: LossConfig
    reference: Decoder | None
    config: AlgoConfig
    sampling: SamplingParams
    problems: Sequence[Problem]
    prompts_per_step: int
    seed: int
    all_graded: bool = False

    def step(self, learner: Learner, number: int, cursor: int) -> StepResult:
        """One step of GRPO: sample → reward → advantages → update."""
        started = time.perf_counter()

        # Sample a group of rollouts for each prompt, and reward them. DAPO samples on until enough groups vary.
        groups: list[RewardedGroup] = []
        for _ in range(1 + self.config.resampling_rounds):
            problems, rng_seeds = self._next_problems(number, cursor + len(groups))
            rollouts = self.sample(learner.decoder, problems, rng_seeds)
            groups += self.reward(rollouts, number, rng_seeds)
            if varies(totals(groups)).sum() >= self.prompts_per_step:
                break
        sampled = time.perf_counter()

        # A rollout's advantage is its reward against the others of its group.
        kept = _varying_first(groups, self.prompts_per_step)
        advantages = self.advantage(totals(kept))

        # Update the policy once for each minibatch of each pass.
        batches, trained_on = self._minibatches_with_log_probs(learner, kept, advantages)
        updates = []
        for _ in range(self.config.passes):
            for index, batch in enumerate(batches):
                gradient = learner.gradient(batch, self.loss, self.sampling.temperature)
                if batch.old_log_probs is None:  # The first gradient is taken at the weights that sampled.
                    batches[index] = replace(batch, old_log_probs=gradient.log_probs)
                updates.append(learner.apply(gradient) | {"clipped": gradient.clipped})
                del gradient  # It is as large as the weights, so it is freed before the next is made.

        seconds = {"sample_seconds": sampled - started, "update_seconds": time.perf_counter() - sampled}
        return self._result(groups, self._update_metrics(kept, trained_on, batches, updates) | seconds)

    def _next_problems(self, step: int, cursor: int) -> tuple[list[Problem], list[RngSeed]]:
        """Each problem's seed is its place in the data order, since a small set can repeat one within a step."""
        indices = draw(self.prompts_per_step, cursor=cursor, size=len(self.problems), seed=self.seed)
        return [self.problems[n] for n in indices], [(self.seed, step, cursor + n) for n in range(len(indices))]

    def _minibatches_with_log_probs(
        self, learner: Learner, groups: list[RewardedGroup], advantages: Rewards
    ) -> tuple[list[Batch], list[Rollout]]:
        """Returns the batches, and their rollouts in order. Those that cannot change the gradient are left out."""
        batches, trained_on, temperature = list[Batch](), list[Rollout](), self.sampling.temperature
        for share in np.array_split(np.arange(len(groups)), self.config.minibatches):
            rollouts, own = [one for index in share for one in groups[index].rollouts], advantages[share].ravel()
            lengths = np.array([0 if self.config.mask_cut_off and one.cut_off else one.tokens for one in rollouts])
            weights = token_weights(lengths, self.config.aggregation, self.sampling.max_new_tokens)
            # One stays in any case, so that the log-prob gap is always measured.
            rows = np.flatnonzero((weights > 0) & ((own != 0) | (not self.loss.needs_advantage))).tolist() or [0]
            examples = [TokenizedExample(rollouts[row].prompt_ids, rollouts[row].completion_ids) for row in rows]
            reference = None if self.reference is None else learner.log_probs(self.reference, examples, temperature)
            batch = Batch(
                examples=examples,
                weights=[weights[row] * np.asarray(rollouts[row].loss_mask) for row in rows],
                advantages=own[rows],
                # These are the trainer's own, from before any update. The first batch's come with its gradient.
                old_log_probs=learner.log_probs(learner.decoder, examples, temperature) if batches else None,
                reference_log_probs=reference,
                sampler_log_probs=[np.asarray(rollouts[row].log_probs) for row in rows],
            )
            batches.append(batch)
            trained_on += [rollouts[row] for row in rows]
        return batches, trained_on

    def _update_metrics(
        self,
        kept: list[RewardedGroup],
        trained_on: list[Rollout],
        batches: list[Batch],
        updates: list[dict[str, float]],
    ) -> dict[str, Any]:
        mask = np.concatenate([one.loss_mask for one in trained_on])
        old, kl = _joined([batch.old_log_probs for batch in batches])[mask], None
        if self.reference is not None:
            to_reference = _joined([batch.reference_log_probs for batch in batches])[mask] - old
            kl = float(np.mean(np.expm1(np.minimum(to_reference, LARGEST_LOG_RATIO)) - to_reference))
        tokens = sum(one.tokens for group in kept for one in group.rollouts)
        return {
            "kl": kl,
            "logprob_gap": float(np.abs(np.concatenate([one.log_probs for one in trained_on])[mask] - old).mean()),
            "loss": float(np.mean([update["loss"] for update in updates])),
            "grad_norm": float(np.mean([update["grad_norm"] for update in updates])),
            "learning_rate": updates[-1]["learning_rate"],
            "clipped": sum(update["clipped"] for update in updates) / (tokens * self.config.passes),
        }

    def _result(self, groups: list[RewardedGroup], update_metrics: dict[str, Any]) -> StepResult:
        rewards, rollouts = totals(groups), [one for group in groups for one in group.rollouts]
        graded = [one.grade.correct for one in rollouts if one.problem.answer or self.all_graded]
        lengths = [one.tokens for one in rollouts]
        cut_off = np.reshape([one.cut_off for one in rollouts], rewards.shape)
        metrics: dict[str, Any] = {
            **reward_metrics(groups),
            "accuracy": float(np.mean(graded)) if graded else None,
            "entropy": float(np.average([one.entropy for one in rollouts], weights=lengths)),
            "flat_groups": float(np.mean(~varies(rewards))),
            "cut_off": float(cut_off.mean()),
            "grader_timeouts": sum(one.grade.timed_out for one in rollouts) + sum(one.timeouts for one in groups),
            "completion_tokens": sum(lengths),
            "completion_length": float(np.mean(lengths)),
            **_tool_metrics(rollouts),
            **update_metrics,
        }
        history = StepRewards(rewards=rewards, cut_off=cut_off, masked=self.config.mask_cut_off)
        return StepResult(drawn=len(groups), metrics=metrics, samples=sample_rows(groups[0]), rewards=history)


def _varying_first(groups: list[RewardedGroup], count: int) -> list[RewardedGroup]:
    """Returns `count` groups in their order: the first whose rewards vary, and then as many others as are needed."""
    return [groups[index] for index in np.sort(np.argsort(~varies(totals(groups)), kind="stable")[:count])]


def _tool_metrics(rollouts: list[Rollout]) -> dict[str, float]:
    """Returns the calls a rollout, and the share of them that failed."""
    conversations = [one.conversation for one in rollouts if one.conversation]
    calls, errors = sum(one.calls for one in conversations), sum(one.errors for one in conversations)
    return {"tool_calls": calls / len(rollouts), "tool_errors": errors / max(1, calls)} if conversations else {}


def _joined(parts: Sequence[LogProbs | None]) -> np.ndarray:
    return np.concatenate([log_probs for part in parts for log_probs in part or ()], dtype=np.float64)
