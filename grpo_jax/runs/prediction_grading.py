"""Grading the responses in prediction files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig, require_graded_form
from grpo_jax.data.splits import ungradable_rows
from grpo_jax.errors import InputError, require
from grpo_jax.grading.grader import GRADER_VERSION, Grader
from grpo_jax.grading.verifier import CustomGrader, Verifier, begin_in_thinking
from grpo_jax.runs.prediction_problems import answers_differ
from grpo_jax.runs.prediction_rows import PredictionFile

NO_MARKED_ANSWER = (
    "No response has a right answer in the form of prompt.answer_format={form}, though some have one in another form. "
    "If the models were asked for another, set prompt.answer_format to it."
)


@dataclass(frozen=True, kw_only=True)
class PredictionGrader:
    """Grades the responses in prediction files. `regrade` sets aside the verdicts that the files came with.

    `in_thinking` says whether the replies began inside a <think>. With None, each file shows it.
    """

    custom_grader: CustomGrader | None = None
    prompt: PromptConfig = field(default_factory=PromptConfig)
    regrade: bool = False
    in_thinking: bool | None = None

    @property
    def version(self) -> str:
        return self.custom_grader.function.name if self.custom_grader else GRADER_VERSION

    def applies_to(self, files: Sequence[PredictionFile]) -> bool:
        """Two graders are never mixed in one comparison, so where one file is graded here, all are."""
        ungraded = next((file for file in files if not file.graded), None)
        if not (ungraded or self.regrade or self.custom_grader):
            require(
                self.prompt == PromptConfig(),
                "The files are graded already, so prompt.answer_format does nothing. Add predictions.regrade=true.",
            )
            return False
        cause = f"{ungraded.name} has no correct column, and all files need the same grader. " if ungraded else ""
        for file in files:
            require(file.has_responses, f"{file.name} has no responses to grade. {cause}Add a response column.")
        return True

    def begins_in_thinking(self, file: PredictionFile) -> bool:
        if self.in_thinking is not None:
            return self.in_thinking
        return begin_in_thinking([one.response for one in file.records], [not one.cut_off for one in file.records])

    def require_gradable(self, problems: Sequence[Problem], files: Sequence[PredictionFile], grader: Grader) -> None:
        if self.custom_grader:
            self.custom_grader.function.check_arguments(problems)
            return
        if lacking := [problem.id for problem in problems if not problem.answer]:
            cause = "The answers in the files differ, so they are not the gold ones. " * answers_differ(files)
            raise InputError(
                f"{files[0].name} has no gold answer for id {lacking[0]!r}, so its responses cannot be graded. {cause}"
                "Add a column called gold, or give the test split as data.test=FILE, or a grading.function."
            )
        require_graded_form(problems, replace(self.prompt, instruction=""))
        ungradable = set(ungradable_rows(list(enumerate(problems)), grader, self.prompt.answer_format))
        for place, problem in enumerate(problems):
            require(
                place not in ungradable and not (problem.choices and problem.answer.isdigit()),
                f"{files[0].name}: the gold answer {problem.answer!r:.80} of id {problem.id!r} cannot be graded. "
                "Write only the final answer or the right choice's letter, or give the test split as data.test=FILE.",
            )

    def grade(self, file: PredictionFile, test: Sequence[Problem], grader: Grader) -> PredictionFile:
        records, by_id = file.records, {problem.id: problem for problem in test}
        texts, problems = [record.response for record in records], [by_id[record.id] for record in records]
        verifier = Verifier(built_in=grader, custom=self.custom_grader, prompt_config=self.prompt)
        finished = [not record.cut_off for record in records]
        grades = verifier.grade(texts, problems, finished, [self.begins_in_thinking(file)] * len(texts))
        graded = [
            replace(
                record,
                correct=grade.correct,
                lenient=None if self.custom_grader else grade.lenient,
                timed_out=grade.timed_out,
            )
            for record, grade in zip(records, grades, strict=True)
        ]
        return replace(file, records=graded, earlier=tuple(self.grade(step, test, grader) for step in file.earlier))

    def notes(self, finals: Sequence[PredictionFile]) -> list[str]:
        by = self.custom_grader.function.origin if self.custom_grader else "the built-in grader"
        replaced = ", in place of the verdicts in the files" * any(file.graded for file in finals)
        notes = [f"The responses were graded here, by {by}{replaced}."]
        if not self.custom_grader and (thinking := [file.name for file in finals if self.begins_in_thinking(file)]):
            notes.append(
                f"The responses in {', '.join(thinking)} begin inside a <think>, so one that never closes it has no "
                "answer. predictions.in_thinking=true or false says so for all files."
            )
        records = [record for file in finals for record in file.records]
        if any(record.lenient for record in records) and not any(record.correct for record in records):
            notes.append(NO_MARKED_ANSWER.format(form=self.prompt.answer_format))
        return notes
