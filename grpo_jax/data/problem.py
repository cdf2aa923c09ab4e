"""Defines the problem that everything else reads, asks and grades."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any, Protocol

from grpo_jax.data.answer_forms import MarkedFormat

Message = dict[str, str]
Chat = tuple[Message, ...]


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One question with its gold answer.

    Attributes:
        id: Names the problem in records and reports.
        question: The text that is asked. Where the prompt is a chat, it is all the chat's text.
        answer: The gold answer. In a multiple-choice problem it is the right letter, or several: "A, C".
        choices: The texts of the choices, if there are any.
        solution: A worked answer, for SFT.
        level: Its difficulty, for the difficulty test.
        messages: The chat, where the prompt is one.
        chat_template_kwargs: Arguments of the chat template for this problem, such as `enable_thinking`.
        columns: The rest of the row, for your rewards and grader. It plays no part in comparing problems.
    """

    id: str
    question: str
    answer: str = ""
    choices: tuple[str, ...] = ()
    solution: str = ""
    level: int | None = None
    messages: Chat = field(default=(), hash=False)
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict, hash=False)
    columns: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def right_text(self) -> str:
        """The text of the right choice, or else the answer."""
        return dict(zip(ascii_uppercase, self.choices, strict=False)).get(self.answer, self.answer)


# Each problem with the number of its row.
Numbered = list[tuple[int, Problem]]


class AnswerGrader(Protocol):
    """The part of the built-in grader that reading needs."""

    def grade(
        self, responses: Sequence[str], problems: Sequence[Problem], *, answer_format: MarkedFormat = "boxed"
    ) -> Sequence[Any]: ...
