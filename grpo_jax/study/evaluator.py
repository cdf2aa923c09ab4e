"""Scoring: from a model and some problems to records, in the same way for every arm of a study."""

import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig, as_chat
from grpo_jax.errors import collect_missing_replies
from grpo_jax.grading.grader import Grade
from grpo_jax.grading.verifier import Verifier
from grpo_jax.runs.identity import identifying, problems_fingerprint
from grpo_jax.runs.plan import Job, ProblemSet
from grpo_jax.runs.records import ArmResult, Record, ScoringSetup
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.sources.local import LocalModel
from grpo_jax.sources.source import ArmSource, GenerationRequest, Response
from grpo_jax.tools.session import Conversation
from grpo_jax.training.display import ProgressDisplay
from grpo_jax.training.identity import grader_identity, prompt_identity

# Each rollout with tools holds a thread, and perhaps an environment.
PROBLEMS_AT_ONCE, EPISODES_AT_ONCE = 2048, 512


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """Scores models. `local` is any of the study's local models, all of which have one chat template and one type."""

    verifier: Verifier
    params: SamplingParams
    samples: int
    local: LocalModel | None
    display: ProgressDisplay
    # The seconds and the number of responses of each scoring so far.
    timings: list[tuple[float, int]] = field(default_factory=list)

    def describe(self, problems: Sequence[Problem]) -> ScoringSetup:
        return ScoringSetup(
            problems=problems_fingerprint(problems),
            problem_count=len(problems),
            samples=self.samples,
            prompt=prompt_identity(self.verifier, self.local),
            decoding=identifying("sampling", self.params) | {"dtype": self.local and self.local.hardware.dtype},
            grader=grader_identity(self.verifier, problems),
        )

    def for_set(self, problem_set: ProblemSet) -> "Evaluator":
        """Returns the evaluator that asks and grades as this set wants."""
        verifier, changes = self.verifier, problem_set.generation
        if problem_set.built_in_grading or changes.as_text:
            verifier = replace(verifier, custom=None, tools=verifier.tools and verifier.tools.without_environments())
        if changes.as_text:
            verifier = replace(verifier, prompt_config=PromptConfig(instruction="", raw=True), tools=None)
        params = replace(self.params, stop=() if changes.as_text else self.params.stop, **changes.decoding)
        return replace(self, verifier=verifier, params=params, samples=changes.samples or self.samples)

    def check(self, source: ArmSource, problems: Sequence[Problem]) -> None:
        source.check(self.verifier, problems, self.params)

    def score_test(self, source: ArmSource, job: Job, test: Sequence[Problem], step: int) -> list[Record]:
        records = self._score(source, job, test, name="test", step=step, label=job.label)
        after = f" after {step} steps" if step else ""
        self.display.say(f"{job.label}: {fmean(record.correct for record in records):.1%} on the test split{after}")
        return records

    def score_set(self, source: ArmSource, job: Job, problem_set: ProblemSet) -> ArmResult:
        """Scores the job's final model on a problem set."""
        own, problems, label = (
            self.for_set(problem_set),
            problem_set.problems,
            f"{job.label} on the {problem_set.title}",
        )
        records = own._score(source, job, problems, name=problem_set.name, step=job.steps, label=label)
        records = own._with_recitation(source, records, problems, problem_set.recited)
        self.display.say(f"{job.label}: scored on the {problem_set.title}")
        return ArmResult(scoring=own.describe(problems), effort=None, predictions=records)

    def regrade(
        self, source: ArmSource, records: Sequence[Record], problems: Sequence[Problem], recited: Mapping[str, str]
    ) -> list[Record]:
        """Returns stored records with today's verdicts on their responses."""
        grades = self._grades(source, records, {problem.id: problem for problem in problems})
        graded = [replace(record, **self._verdicts(grade)) for record, grade in zip(records, grades, strict=True)]
        return self._with_recitation(source, graded, problems, recited)

    def _score(
        self, source: ArmSource, job: Job, problems: Sequence[Problem], *, name: str, step: int, label: str
    ) -> list[Record]:
        responses, started = dict[str, list[Response]](), time.perf_counter()

        def respond(chunk: Sequence[Problem]) -> None:
            request = GenerationRequest(
                name=name,
                problems=chunk,
                rng_seeds=[(job.rng_seed, step, zlib.crc32(problem.id.encode()), 1) for problem in chunk],
                params=self.params,
                samples=self.samples,
                verifier=self.verifier,
            )
            responses.update(zip([one.id for one in chunk], source.generate(request, advance), strict=True))

        # By length, so that the few long prompts do not set the cache's size for all.
        by_length = sorted(problems, key=lambda problem: len(problem.question))
        at_once = max(1, EPISODES_AT_ONCE // self.samples) if self.verifier.tools else PROBLEMS_AT_ONCE
        with self.display.scoring(label, len(problems) * self.samples) as advance:
            chunks = (by_length[first : first + at_once] for first in range(0, len(problems), at_once))
            collect_missing_replies(partial(respond, chunk) for chunk in chunks)
        self.timings.append((time.perf_counter() - started, len(problems) * self.samples))
        return [
            Record(
                set=name,
                step=step,
                id=problem.id,
                sample=sample,
                response=response.text,
                gold=problem.answer,
                cut_off=response.cut_off,
                tokens=response.tokens,
                messages=response.messages,
                **self._verdicts(response.grade),
            )
            for problem in problems
            for sample, response in enumerate(responses[problem.id])
        ]

    def _verdicts(self, grade: Grade) -> dict[str, Any]:
        lenient = None if self.verifier.custom else grade.lenient
        return {"correct": grade.correct, "lenient": lenient, "timed_out": grade.timed_out}

    def _grades(self, source: ArmSource, records: Sequence[Record], problems: Mapping[str, Problem]) -> list[Grade]:
        texts, finished = [record.response for record in records], [not record.cut_off for record in records]
        asked = [problems[record.id] for record in records]
        starts = [len(as_chat(problem, self.verifier.prompt)) for problem in asked]
        conversations = [
            Conversation(prompt=record.messages[:start], completion=record.messages[start:])
            for record, start in zip(records, starts, strict=True)
            if record.messages
        ]
        return source.grade(self.verifier, texts, asked, finished, conversations)

    def _with_recitation(
        self, source: ArmSource, records: list[Record], problems: Sequence[Problem], recited: Mapping[str, str]
    ) -> list[Record]:
        """Grades the responses once more, as if the recited answers were the right ones."""
        as_recited = {one.id: replace(one, answer=recited[one.id]) for one in problems if one.id in recited}
        graded = [record for record in records if record.id in as_recited]
        recites = dict(zip(graded, self._grades(source, graded, as_recited), strict=True))
        return [
            replace(record, recited=recites[record].correct == 1) if record in recites else record for record in records
        ]
