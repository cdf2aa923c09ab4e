"""Supervised fine-tuning: its examples, and one step on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.grading.verifier import Verifier, answer_text, solution_text
from grpo_jax.sampling.rollouts import RolloutGenerator
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.sources.source import ArmSource, GenerationRequest
from grpo_jax.training.learner import Batch, Learner
from grpo_jax.training.losses import LossConfig, token_weights
from grpo_jax.training.packing import TokenizedExample
from grpo_jax.training.step import StepResult, draw

# With every advantage 1, REINFORCE's −A log π is the cross-entropy.
CROSS_ENTROPY = LossConfig(surrogate="reinforce", kl_coef=0.0)


@dataclass(frozen=True, kw_only=True)
class SFTConfig:
    """What SFT teaches. `teacher` and `samples` are for sampled targets.

    None means the base model as the teacher, and train.learning_rate as the rate.
    """

    targets: Literal["solutions", "answers", "sampled"] = "solutions"
    teacher: str | None = None
    samples: int = 8
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        require(self.teacher is None or self.targets == "sampled", "sft.teacher needs sft.targets=sampled.")
        require(self.samples >= 1, f"sft.samples must be at least 1, not {self.samples}.")
        require(self.learning_rate is None or self.learning_rate > 0, "sft.learning_rate must be above 0.")


def written_targets(problems: Sequence[Problem], config: SFTConfig, generator: RolloutGenerator) -> dict[str, str]:
    """Returns, by problem id, what the model should write after the reply's start."""
    write = answer_text if config.targets == "answers" else solution_text

    def target(problem: Problem) -> str:
        text = write(problem, generator.verifier.prompt)
        # An answer inside a thought is none, so a thought that the prompt opened is closed first.
        return f"\n</think>\n\n{text}" if "</think>" not in text and generator.opens_thinking(problem) else text

    return {problem.id: target(problem) for problem in problems}


def sampled_targets(
    problems: Sequence[Problem], teacher: ArmSource, verifier: Verifier, params: SamplingParams, samples: int, seed: int
) -> dict[str, str]:
    """Returns the teacher's first right and finished sample, for each problem that has one."""
    rng_seeds = [(seed, index) for index in range(len(problems))]
    request = GenerationRequest(
        name="targets", problems=problems, rng_seeds=rng_seeds, params=params, samples=samples, verifier=verifier
    )
    return {
        problem.id: response.text.removeprefix(verifier.prompt.reply_start)
        for problem, group in zip(problems, teacher.generate(request, lambda count: None), strict=True)
        for response in reversed(group)
        if response.grade.correct == 1 and not response.cut_off
    }


def encode_examples(
    problems: Sequence[Problem], targets: dict[str, str], generator: RolloutGenerator
) -> list[TokenizedExample]:
    """Tokenises each prompt and target. A target ends in the stop token, or the model would not learn to stop."""
    tokenizer = generator.tokenizer
    return [
        TokenizedExample(
            generator.encode(problem), [*tokenizer.encode_text(targets[problem.id]), *tokenizer.stop_ids[:1]]
        )
        for problem in problems
        if problem.id in targets
    ]


@dataclass(frozen=True, kw_only=True)
class SFT:
    """Supervised fine-tuning: a step is one update on the cross-entropy of the next examples."""

    examples: Sequence[TokenizedExample]
    prompts_per_step: int
    seed: int

    def step(self, learner: Learner, number: int, cursor: int) -> StepResult:
        indices = draw(self.prompts_per_step, cursor=cursor, size=len(self.examples), seed=self.seed)
        examples = [self.examples[index] for index in indices]
        lengths = np.array([len(example.completion) for example in examples])
        weights = token_weights(lengths, "token_mean", lengths.max())
        batch = Batch(examples=examples, weights=weights, advantages=np.ones(len(examples)))
        metrics = learner.apply(learner.gradient(batch, CROSS_ENTROPY, temperature=1.0))
        return StepResult(drawn=len(examples), metrics={**metrics, "completion_tokens": int(lengths.sum())})
