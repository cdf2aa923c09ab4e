"""The untrained model, as a stress test may use it while it plans."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from grpo_jax.data.problem import Problem
from grpo_jax.runs.fields import identifying
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.stress.planning import RightCounter
from grpo_jax.study.scoring import Evaluator


@dataclass(frozen=True, kw_only=True)
class UntrainedModel:
    model: str
    sampling: SamplingParams
    evaluator: Evaluator
    check_fit: Callable[[], None]

    @property
    def max_new_tokens(self) -> int:
        return self.sampling.max_new_tokens

    @property
    def temperature(self) -> float:
        return self.sampling.temperature

    def sampling_key(self, problems: Sequence[Problem], *more: object) -> object:
        scoring = self.evaluator.describe(self.model, problems)
        # The type of the products is not in the key, so that another machine plans as this one did.
        sampling = [scoring.prompt, scoring.grader, identifying(self.sampling), *more]
        return [self.evaluator.loader.source(self.model).fingerprint, scoring.problems, sampling]

    def right_counter(self) -> RightCounter:
        self.check_fit()
        loader = self.evaluator.loader
        generator, weights = loader.generator(self.model), cache(partial(loader.weights, self.model))

        def count_right(
            problems: Sequence[Problem],
            rng_seed: Sequence[tuple[int, ...]],
            samples: int,
            advance: Callable[[int], None],
        ) -> list[int]:
            groups = generator.respond(weights(), problems, rng_seed, self.sampling, samples, advance)
            return [sum(response.grade.correct for response in group) for group in groups]

        return count_right
