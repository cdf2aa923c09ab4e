"""What a user brings to a study besides its settings: rows, rewards and a grader."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from grpo_jax.data.files import Source
from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import AnswerFormat, PromptConfig, require_graded_form
from grpo_jax.data.splits import DataConfig, Splits, load_splits
from grpo_jax.errors import InputError
from grpo_jax.grading.custom_grader import CustomGrader, load_grader
from grpo_jax.grading.grader import Grader
from grpo_jax.grading.rewards import WeightedRewards, load_rewards
from grpo_jax.runs.store import problems_path, read_problem_file
from grpo_jax.study.settings import EvaluateSettings, Settings

BUILT_IN_SCORES = (
    "Your reward trains the model, but accuracy is still the built-in grader's, which compares the final answer with "
    "the answer column. To score by your own rule, give a grader: grader= in Python, or grading.function=module:name."
)


@dataclass(frozen=True, kw_only=True)
class Task:
    """`rows` has, by split, those in memory that stand in for the files of the settings."""

    rewards: WeightedRewards | None = None
    custom_grader: CustomGrader | None = None
    rows: Mapping[str, Source] = field(default_factory=dict)
    answer_format: AnswerFormat = "boxed"

    @classmethod
    def named_by(cls, settings: Settings) -> "Task":
        rewards = None if isinstance(settings, EvaluateSettings) else load_rewards(settings.reward)
        grader = load_grader(settings.grading)
        return cls(rewards=rewards, custom_grader=grader, answer_format=settings.prompt.answer_format)

    def splits(
        self, data: DataConfig, grader: Grader | None, *, with_train: bool = True, scored: bool = True
    ) -> Splits:
        """A task that is not `scored` has no test split, and with rewards of its own it needs no answers."""
        built_in = self.custom_grader is None and (scored or self.rewards is None)
        splits = load_splits(
            data,
            grader if built_in else None,
            with_train=with_train,
            with_test=scored,
            needs_answers=built_in,
            given=self.rows,
            answer_format=self.answer_format,
        )
        trained_on = splits.train or splits.test  # A cross-fitted study may have only the second.
        if self.rewards and trained_on:
            self.rewards.check_arguments(trained_on)
        if self.custom_grader:
            self.custom_grader.function.check_arguments(splits.test if scored else splits.train)
        elif self.rewards and any(problem.answer for problem in trained_on):
            splits.notes.append(BUILT_IN_SCORES)
        return splits

    def has_test_problems(self, data: DataConfig, count: int) -> bool:
        try:
            self.splits(replace(data, test_size=count), None, with_train=data.name != "files" or bool(data.train))
        except InputError:
            return False
        return True

    def grading_notes(self, splits: Splits, prompt: PromptConfig, grader: Grader) -> list[str]:
        if not self.custom_grader:
            require_graded_form([*splits.train, *splits.test], prompt)
        return []


def as_begun(splits: Splits, run_dir: Path) -> Splits:
    """The problems as a stored run asks them, where an earlier release read their rows in another way.

    Such a release may have put a chat's system message into the user's, or passed over `chat_template_kwargs`.
    """

    def kept(split: str) -> list[Problem]:
        problems, path = getattr(splits, split), problems_path(run_dir, split)
        if not (any(len(one.messages) == 2 or one.chat_template_kwargs for one in problems) and path.exists()):
            return problems
        stored = {(problem.id, problem.question): problem for problem in read_problem_file(path)}
        return [as_asked(one, stored.get((one.id, one.question), one)) for one in problems]

    def as_asked(problem: Problem, stored: Problem) -> Problem:
        if stored.columns.get("chat_template_kwargs") and not stored.chat_template_kwargs:
            problem = replace(problem, chat_template_kwargs={})
        return problem if stored.messages else replace(problem, messages=())

    begun = replace(splits, train=kept("train"), test=kept("test"))
    if begun != splits:
        splits.notes.append(
            "This run began with each system message as a part of the user's, or without its rows' "
            "chat_template_kwargs, and goes on so."
        )
    return begun
