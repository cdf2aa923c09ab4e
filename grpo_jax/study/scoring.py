"""A model's records on a set of problems."""

import math
import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig
from grpo_jax.errors import require
from grpo_jax.models.decoder import Decoder
from grpo_jax.runs.fields import identifying
from grpo_jax.runs.problem_sets import ProblemSet, share_right
from grpo_jax.runs.records import ArmResult, Record, ScoringSetup
from grpo_jax.runs.store import problems_fingerprint
from grpo_jax.sampling.rollouts import Response, RolloutGenerator
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.study.checks import check_scorable
from grpo_jax.study.display import ProgressDisplay
from grpo_jax.study.identity import describe_grader, describe_prompt
from grpo_jax.study.loader import ModelLoader
from grpo_jax.study.plan import Arm

PROBLEMS_AT_ONCE = 2048


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """Scores every arm of a study in the same way."""

    loader: ModelLoader
    decoding: SamplingParams
    samples: int
    display: ProgressDisplay
    # The seconds and the number of responses of each scoring so far.
    timings: list[tuple[float, int]] = field(default_factory=list)

    def describe(self, model: str, problems: Sequence[Problem]) -> ScoringSetup:
        generator = self.loader.generator(model)
        return ScoringSetup(
            problems=problems_fingerprint(problems),
            problem_count=len(problems),
            samples=self.samples,
            prompt=describe_prompt(generator),
            decoding=identifying(self.decoding) | {"dtype": self.loader.hardware.dtype},
            grader=describe_grader(generator.grader, generator.custom_grader, problems),
        )

    def require_room(self, model: str, problems: Sequence[Problem]) -> None:
        check_scorable(problems, self.loader.generator(model), self.decoding.max_new_tokens, self.loader.context(model))

    def score_test(self, decoder: Decoder, arm: Arm, test: Sequence[Problem], step: int) -> list[Record]:
        records = self._score(decoder, arm, test, name="test", step=step, label=arm.label)
        after = f" after {step} steps" if step else ""
        self.display.say(f"{arm.label}: {share_right(records):.1%} on the test split{after}")
        return records

    def for_set(self, problem_set: ProblemSet) -> "Evaluator":
        loader, asking = self.loader, problem_set.asking
        if problem_set.built_in_grading or asking.as_text:
            loader = replace(loader, custom_grader=None)
        if asking.as_text:
            loader = replace(loader, prompt=PromptConfig(instruction="", raw=True))
        decoding = replace(self.decoding, stop=() if asking.as_text else self.decoding.stop, **asking.decoding)
        return replace(self, loader=loader, decoding=decoding, samples=asking.samples or self.samples)

    def score_set(self, decoder: Decoder, arm: Arm, problem_set: ProblemSet) -> ArmResult:
        """`decoder` holds the arm's final weights."""
        return self.for_set(problem_set)._score_set(decoder, arm, problem_set)

    def _score_set(self, decoder: Decoder, arm: Arm, problem_set: ProblemSet) -> ArmResult:
        problems, title, step = problem_set.problems, problem_set.title, arm.training.steps if arm.training else 0
        records = self._score(
            decoder, arm, problems, name=problem_set.name, step=step, label=f"{arm.label} on the {title}"
        )
        records = _with_recitation(records, problems, problem_set.recited, self.loader.generator(arm.model))
        outcome = problem_set.outcome(records) if problem_set.outcome else f"{share_right(records):.1%} on the {title}"
        self.display.say(f"{arm.label}: {outcome}")
        return ArmResult(scoring=self.describe(arm.model, problems), effort=None, predictions=records)

    def _score(
        self, decoder: Decoder, arm: Arm, problems: Sequence[Problem], *, name: str, step: int, label: str
    ) -> list[Record]:
        generator, records, started = self.loader.generator(arm.model), {}, time.perf_counter()
        # By length, so that the few long prompts do not set the cache's size for all.
        by_length = sorted(problems, key=lambda problem: len(problem.question))
        with self.display.scoring(label, len(problems) * self.samples) as advance:
            for start in range(0, len(problems), PROBLEMS_AT_ONCE):
                chunk = by_length[start : start + PROBLEMS_AT_ONCE]
                rng_seed = [(arm.rng_seed, step, zlib.crc32(problem.id.encode()), 1) for problem in chunk]
                for group in generator.respond(decoder, chunk, rng_seed, self.decoding, self.samples, advance):
                    require(
                        all(math.isfinite(response.completion.entropy) for response in group),
                        f"{label} cannot be scored: its logits for problem {group[0].problem.id} are not finite, so "
                        "its weights are broken. If it was trained here, lower the learning rate in another run_dir.",
                    )
                    records[group[0].problem.id] = [
                        _record(response, name, step, sample, has_lenient=not generator.custom_grader)
                        for sample, response in enumerate(group)
                    ]
        self.timings.append((time.perf_counter() - started, len(problems) * self.samples))
        return [record for problem in problems for record in records[problem.id]]


def _record(response: Response, set_name: str, step: int, sample: int, *, has_lenient: bool) -> Record:
    return Record(
        set=set_name,
        step=step,
        id=response.problem.id,
        sample=sample,
        response=response.text,
        gold=response.problem.answer,
        correct=response.grade.correct,
        lenient=response.grade.lenient if has_lenient else None,
        cut_off=response.cut_off,
        timed_out=response.grade.timed_out,
        tokens=len(response.completion.token_ids),
    )


def _with_recitation(
    records: list[Record], problems: Sequence[Problem], recited: Mapping[str, str], generator: RolloutGenerator
) -> list[Record]:
    """Grades the responses once more, as if the recited answers were the right ones."""
    as_recited = {
        problem.id: replace(problem, answer=recited[problem.id]) for problem in problems if problem.id in recited
    }
    if not (graded := [record for record in records if record.id in as_recited]):
        return records
    grades = generator.grade(
        [record.response for record in graded],
        [as_recited[record.id] for record in graded],
        [not record.cut_off for record in graded],
    )
    recites = {record: grade.correct for record, grade in zip(graded, grades, strict=True)}
    return [replace(record, recited=recites.get(record)) for record in records]
