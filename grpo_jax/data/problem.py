from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

Message = dict[str, str]
Chat = tuple[Message, ...]


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One question with its gold answer. In a multiple-choice problem the answer is the letter of the right choice.

    Where the prompt is a chat, `messages` holds it and `question` is all its text. `columns` holds the rest of the
    row, for the user's rewards and grader, and plays no part in comparing problems.
    """

    id: str
    question: str
    answer: str = ""
    choices: tuple[str, ...] = ()
    solution: str = ""
    level: int | None = None
    messages: Chat = field(default=(), hash=False)
    columns: dict[str, Any] = field(default_factory=dict, compare=False)


# Each problem with the number of its row.
Numbered = list[tuple[int, Problem]]


class AnswerCheck(Protocol):
    """What reading asks of the built-in grader."""

    def can_grade(self, problems: Sequence[Problem]) -> list[bool]: ...

    def grade(self, responses: Sequence[str], problems: Sequence[Problem]) -> Sequence[Any]: ...
