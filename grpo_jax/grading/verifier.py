"""Deciding which of a task's replies are right, with the built-in grader or the user's own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from numbers import Real
from typing import Any

import numpy as np

from grpo_jax.data.answer_forms import FORMS
from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig, as_chat
from grpo_jax.errors import InputError, require
from grpo_jax.grading.functions import RewardInputs, UserFunction
from grpo_jax.grading.grader import Grade, Grader
from grpo_jax.tools.session import Conversation
from grpo_jax.tools.toolbox import Toolbox

# Of the replies of a model whose template opens no <think>, at most so many close one all the same.
STRAY_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class GradingConfig:
    """`function` is the user's grader, as module:name. None means the built-in grader.

    With `workers`, the user's grader and rewards run in that many processes, and have `timeout` seconds for a reply.
    """

    function: str | None = None
    workers: int | None = None
    timeout: float = 30.0

    def __post_init__(self) -> None:
        require(self.workers is None or self.workers >= 1, f"grading.workers must be at least 1, not {self.workers}.")
        require(0 < self.timeout < math.inf, f"grading.timeout must be above 0, not {self.timeout}.")
        require(
            self.workers or self.timeout == GradingConfig.timeout,
            "Only a worker process can be held to grading.timeout. Set grading.workers as well.",
        )


@dataclass(frozen=True)
class CustomGrader:
    """The user's own grader, which takes the place of the built-in one. It gives each reply a score from 0 to 1."""

    function: UserFunction
    hint: str = "A grader returns True or False, or a score from 0 to 1."

    def __call__(self, inputs: RewardInputs) -> list[float]:
        return self.scores(self.function.start(inputs)() if inputs.texts else [], inputs)

    def scores(self, values: Sequence[Any], inputs: RewardInputs) -> list[float]:
        """Checks what the function returned. Full credit becomes True, and none False."""
        for row, value in enumerate(values):
            if not (isinstance(value, Real | np.bool_) and 0 <= round(float(value), 9) <= 1):
                raise InputError(
                    f"{self.function.title} returned {value!r:.80} for {inputs.describe(row)}. {self.hint}"
                )
        self.function.remember(inputs, list(map(float, values)))
        # Parts that should add up to 1 may miss it by a rounding error.
        return [float(value) if 0 < round(float(value), 9) < 1 else bool(round(float(value))) for value in values]

    def grades(self, scores: Sequence[float], inputs: RewardInputs) -> list[Grade]:
        return [
            Grade(correct=score, lenient=score == 1, timed_out=row in inputs.timed_out, answer=None)
            for row, score in enumerate(scores)
        ]


def load_grader(config: GradingConfig, given: str | Callable[..., Any] | None = None) -> CustomGrader | None:
    """Returns the grader that the settings or Python's argument name, if either does."""
    require(given is None or not config.function, "Give grader= or the setting grading.function, not both.")
    chosen = config.function or given
    if chosen is None:
        return None
    function = UserFunction(chosen, role="grader", key="grading.function")
    if config.workers:
        function.use_workers(config.workers, config.timeout)
    return CustomGrader(function)


@dataclass(frozen=True, kw_only=True)
class Verifier:
    """How a task's problems are asked, with which tools, and which grader judges the replies."""

    built_in: Grader
    custom: CustomGrader | None = None
    prompt_config: PromptConfig
    tools: Toolbox | None = None

    @property
    def prompt(self) -> PromptConfig:
        """The prompt, whose default instruction asks for what the built-in grader looks for."""
        return self.prompt_config.settled(asks_for_box=self.custom is None)

    @property
    def has_environments(self) -> bool:
        return bool(self.tools and self.tools.environments)

    def check_columns(self, problems: Sequence[Problem]) -> None:
        """Refuses problems that lack a column which the user's grader asks for."""
        if self.custom:
            self.custom.function.check_arguments(problems, with_environments=self.has_environments)

    def grader_fails_on(self, problems: Sequence[Problem]) -> bool:
        """Whether the grader raises or returns no score, when it is given each problem's answer as the response."""
        answers = [one.answer for one in problems]
        conversations = [
            Conversation(
                prompt=list(as_chat(one, self.prompt)), completion=[{"role": "assistant", "content": one.answer}]
            )
            for one in problems
            if self.tools
        ]
        try:
            self.grade(answers, problems, [True] * len(answers), conversations=conversations)
        except InputError:
            return True
        return False

    def framing(self, problem: Problem) -> dict[str, Any]:
        """Returns what the tokenizer needs beside the problem's chat."""
        framing = self.prompt.framing(problem)
        if self.tools:
            framing["template_kwargs"]["tools"] = self.tools.schemas(problem)
        return framing

    def grade(
        self,
        texts: Sequence[str],
        problems: Sequence[Problem],
        finished: Sequence[bool],
        in_thinking: Sequence[bool] = (),
        token_ids: Sequence[Sequence[int]] = (),
        conversations: Sequence[Conversation] = (),
    ) -> list[Grade]:
        if self.custom is None:
            return grade_replies(self.built_in, texts, problems, finished, self.prompt, in_thinking)
        inputs = RewardInputs(
            texts=texts,
            problems=problems,
            token_ids=token_ids,
            conversations=conversations,
            reply_start=self.prompt.reply_start,
        )
        return self.custom.grades(self.custom(inputs), inputs)


def begin_in_thinking(texts: Sequence[str], finished: Sequence[bool]) -> bool:
    """Whether one model's replies began inside a <think>. Then many that get so far close one they did not open."""
    thoughts = [text.partition("</think>") for text in texts]
    closing = [bool(end) and "<think>" not in thought for thought, end, _ in thoughts]
    return sum(closing) > STRAY_SHARE * sum(closes or ended for closes, ended in zip(closing, finished, strict=True))


def grade_replies(
    grader: Grader,
    replies: Sequence[str],
    problems: Sequence[Problem],
    finished: Sequence[bool],
    prompt: PromptConfig,
    in_thinking: Sequence[bool] = (),
) -> list[Grade]:
    """Grades replies with the built-in grader. `in_thinking` says of each whether its prompt left a <think> open."""
    replies = [
        "" if opened and not grader.counted(f"<think>{reply}") else reply
        for reply, opened in zip_longest(replies, in_thinking)
    ]
    if prompt.answer_format != "bare":
        return grader.grade(replies, problems, answer_format=prompt.answer_format, finished=finished)
    grades = grader.grade(replies, problems)
    # A bare answer that was cut off is like a box that never closed: "12" may have been on its way to "125".
    written = [grader.counted(reply.removeprefix(prompt.reply_start)) for reply in replies]
    answers = [text.strip().removesuffix(".").strip() for text in written]
    boxes = [f"\\boxed{{{answer}}}" if ended else "" for answer, ended in zip(answers, finished, strict=True)]
    return [
        replace(strict, correct=strict.correct and strict.answer == answer, lenient=strict.lenient or loose.lenient)
        for strict, loose, answer in zip(grader.grade(boxes, problems), grades, answers, strict=True)
    ]


def answer_text(problem: Problem, prompt: PromptConfig) -> str:
    """Returns the shortest right continuation of `prompt.reply_start`."""
    start = prompt.reply_start
    space = " " if start[-1:].strip() else ""
    if prompt.answer_format == "bare":
        return f"{problem.answer}}}" if start.endswith("\\boxed{") else f"{space}{problem.answer}."
    form = FORMS[prompt.answer_format]
    answer = problem.answer if form.closing else " ".join(problem.answer.split())
    if start.rstrip(" ").endswith(form.opening.rstrip()):
        return f"{'' if form.closing else space}{answer}{form.closing}"
    new_line = "\n" if start[-1:] not in ("", "\n") else ""
    return f"{space if form.closing else new_line}{form.opening}{answer}{form.closing}"


def solution_text(problem: Problem, prompt: PromptConfig) -> str:
    """Returns the worked solution, followed by the answer in the form that is graded if it lacks that."""
    if prompt.answer_format in ("boxed", "bare") or FORMS[prompt.answer_format].find(problem.solution, True):
        return problem.solution
    return f"{problem.solution.rstrip()}\n{answer_text(problem, prompt)}"
