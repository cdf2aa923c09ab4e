from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One question with its gold answer. In a multiple-choice problem the answer is the letter of the right choice."""

    id: str
    question: str
    answer: str
    choices: tuple[str, ...] = ()
    solution: str = ""
    level: int | None = None
