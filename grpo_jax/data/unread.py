"""Signs that a file's unread columns hold the choices, the facts or the answers of its questions."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from string import ascii_lowercase, ascii_uppercase, digits

from grpo_jax.data import hints
from grpo_jax.data.problem import Problem
from grpo_jax.data.tables import Row

NEARLY_ALL = 0.9

_KEY = re.compile(r"\(?([A-Ja-j])\)?|([0-9])(?:\.0)?")
_IN_SERIES = re.compile(r"(.*?)_?([a-j0-9])")
# `op1` and `op2` are operands.
_CHOICE_NAME = re.compile(r"(?:(?:mc_)?answer|ans|opt|ending|alternative|candidate)_?[a-j0-9]|op_?[a-j]")
_LETTERED = re.compile(r"\b[Aa1][.):]\D.{0,1000}?\b[Bb2][.):]", re.S)

# Each problem with its row, which has plain names.
Read = Sequence[tuple[Problem, Row]]


def keyed_choices(read: Read, unread: Sequence[str], *, by_number: bool) -> tuple[str, ...]:
    """Columns such as `answerA` to `answerC`. They may be other things, so the answers must be keys to them."""
    columns = _series(filter(_CHOICE_NAME.fullmatch, unread))
    if not columns:
        return ()

    def is_keyed(problem: Problem, row: Row) -> bool:
        texts = [str(row[name]).strip() for name in columns if row.get(name) not in (None, "")]
        if problem.choices or not (key := _KEY.fullmatch(problem.answer)):
            return False
        if _LETTERED.search(problem.question) and all(text in problem.question for text in texts):
            return False
        if key[1]:
            return ascii_lowercase.index(key[1].lower()) < len(texts)
        return by_number and int(key[2]) <= len(texts)

    # Other spellings of the answer, or the answers of several models, begin with the answer itself.
    are_answers = all(str(row.get(columns[0])) == problem.answer for problem, row in read)
    return columns if not are_answers and sum(is_keyed(*one) for one in read) >= NEARLY_ALL * len(read) else ()


def lost_choices(read: Read, unread: Sequence[str]) -> str | None:
    keyed = [one for one, _ in read if not one.choices and _KEY.fullmatch(one.answer)]
    if not keyed or len(keyed) < NEARLY_ALL * len(read):
        return None
    unread = [name for name in unread if any(row.get(name) not in (None, "") for _, row in read)]
    series = _series(unread)
    if column := hints.unread_choices(read[0][1]) or (series and f"[{','.join(series)}]"):
        hint = f"If the model should see {column}, set {hints.setting('choices', column)}"
    elif all(_LETTERED.search(one.question) for one in keyed):
        return None
    elif unread:
        hint = f"If the unread columns ({', '.join(unread):.200}) hold them, set {hints.setting('choices', 'NAME')}"
    elif all(one.answer.strip("()").isupper() for one in keyed):
        hint = "Put them in the questions, or in a column named choices"
    else:
        return None
    return f"the answers look like keys, but no choices were read. {hint} (or data.columns.choices=[] for none)."


def lost_facts(read: Read, unread: Sequence[str], asked: Sequence[str]) -> str | None:
    """`asked` are the columns that make up the question."""
    first: dict[tuple[str, ...], tuple[str, Row]] = {}
    clashes, differences = 0, Counter[str]()
    for problem, row in read if unread else ():
        right = dict(zip(ascii_uppercase, problem.choices, strict=False)).get(problem.answer, problem.answer)
        other_right, other = first.setdefault((problem.question, *sorted(problem.choices)), (right, row))
        if right != other_right and (names := [name for name in unread if row.get(name) != other.get(name)]):
            clashes += 1
            differences.update({name: len(str(row.get(name))) for name in names})
    if not clashes:
        return None
    names = [name for name, _ in differences.most_common()]
    setting = hints.setting("question", f"[{','.join([names[0], *asked])}]")
    return (
        f"{clashes:,} of {len(read):,} rows ask an earlier row's question and have another answer. They differ in "
        f"{', '.join(names):.200}, which the model does not see. If the question needs that, set {setting}"
    )


def lost_answers(read: Read) -> str | None:
    """For a file whose answers were taken from `label`."""
    apart = [one for one, _ in read if one.solution and not one.choices and one.answer not in one.solution]
    if not apart or len(apart) < NEARLY_ALL * len(read):
        return None
    return (
        f"the answers were read from label, but the solutions do not hold them ({apart[0].answer[:60]!r}). If label is "
        "a category, box each solution's answer. If not, set data.columns.answer=label."
    )


def _series(names: Iterable[str]) -> tuple[str, ...]:
    """The longest run of names that differ only in a last letter from a, or a last digit from 0 or 1."""
    by_stem: Mapping[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if found := _IN_SERIES.fullmatch(name):
            by_stem[found[1]][found[2]] = name
    runs = [
        tuple(named[label] for label in sorted(named))
        for named in by_stem.values()
        if len(named) > 1
        and any(labels.startswith("".join(sorted(named))) for labels in (ascii_lowercase, digits, digits[1:]))
    ]
    return max(runs, key=len, default=())
