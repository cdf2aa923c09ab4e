"""Refuses a file whose unread columns seem to hold a part of its questions, or their choices."""

import re
from collections.abc import Sequence

from grpo_jax.data.column_map import NEARLY_ALL, ColumnFinder, holds, lists_choices
from grpo_jax.data.problem import Problem
from grpo_jax.data.tables import Row
from grpo_jax.errors import require

# Fewer rows than this that contradict another are slips, which any large data set has.
_SHARE_OF_CLASHES = 0.05
_ENOUGH_KEYS = 10
_SENTENCES = re.compile(r"(?:\S+\s+){5}.*[.!?]\W?|.{10,}[。！？]", re.S)
_NO_PART_OF_A_QUESTION = re.compile(
    "answer|solution|expla|reason|rational|step|think|cot|response|output|generat|complet|hint|note|comment|title|"
    "original|question|problem|prompt",
    re.I,
)
_LIKE_CHOICES = re.compile("choice|option|ending|candidate|alternative", re.I)

ProblemsWithRows = Sequence[tuple[Problem, Row]]


def require_whole_questions(read: ProblemsWithRows, unread: Sequence[str], before_question: Sequence[str]) -> None:
    """Raises if sentences stand in a column before the question's, or if one question has several answers."""
    for name in unread:
        if name in before_question and not _NO_PART_OF_A_QUESTION.search(name):
            apart = {
                text
                for problem, row in read
                if isinstance(text := row.get(name), str) and _SENTENCES.fullmatch(text.strip()[-500:])
                if not (holds(problem.question, text) or holds(text, problem.question))
            }
            require(
                len(apart) <= len(read) / 10 or len(apart) == 1 < len(read),
                f"the column {name} holds sentences that the model would not see. Name all the columns that it should "
                "see, in order, or the question's alone.",
            )
    first: dict[tuple[str, ...], tuple[str, Row]] = {}
    clashes = []
    for problem, row in read if unread else ():
        right, other = first.setdefault((problem.question, *sorted(problem.choices)), (problem.right_text, row))
        if right != problem.right_text and (names := [name for name in unread if row.get(name) != other.get(name)]):
            clashes.append(names)
    require(
        len(clashes) <= _SHARE_OF_CLASHES * len(read),
        f"{len(clashes):,} of {len(read):,} rows ask an earlier row's question and have another answer. They differ "
        f"in {', '.join(dict.fromkeys(name for names in clashes for name in names)):.200}, which the model would not "
        "see. Name all the columns that it should see, in order, or the question's alone.",
    )


def require_no_lost_choices(read: ProblemsWithRows, unread: Sequence[str], finder: ColumnFinder) -> None:
    """Raises if the answers are keys such as B or 2, there are no choices to pick from, and a column may hold them."""
    keys = [one.answer.strip("()") for one, _ in read if not (one.choices or lists_choices(one.question))]
    keys = [key for key in keys if re.fullmatch(r"[A-Ja-j]|\d(?:\.0)?", key)]
    if len(keys) < NEARLY_ALL * len(read):
        return
    cells = {name: [row.get(name) for _, row in read] for name in unread}
    in_series = {name for columns in finder.series().values() for name in columns}
    suspects = [name for name in unread if name in in_series or _LIKE_CHOICES.search(name)]
    # A few small numbers are no sign by themselves, nor is one that never changes.
    if (len(keys) >= _ENOUGH_KEYS and len(set(keys)) > 1) or all(map(str.isupper, keys)):
        least = max([2, *(int(key[0]) for key in keys if key[0].isdigit())])
        varied = [name for name in unread if len(set(map(str, cells[name]))) > len(read) / 2]
        suspects += [name for name in varied if any(_may_list_choices(cell, least) for cell in cells[name])]
        suspects += varied if len(varied) >= least else []
    suspects = [
        name
        for name in dict.fromkeys(suspects)
        if not all(holds(one.question, str(cell)) for (one, _), cell in zip(read, cells[name], strict=True))
    ]
    require(
        not suspects,
        f"the answers look like the keys of choices, but no choices were read from {', '.join(suspects):.200}. Name "
        "the columns of the choices, or an empty list if there are none.",
    )


def _may_list_choices(cell: object, least: int) -> bool:
    if isinstance(cell, list | dict):
        return len(cell) >= least
    return lists_choices(str(cell)) or (str(cell).startswith("[") and str(cell).count(",") >= least - 1)
