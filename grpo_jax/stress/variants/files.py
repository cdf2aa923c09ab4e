"""Reads the user's own variants from a file of problems, in which each row also names its original."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from grpo_jax.data.cells import look_up
from grpo_jax.data.files import load_problems
from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.stress.variants.numerals import asked_text

_COLUMNS = "an original_question column with the test problem's text, or an original_id column with its id"


def read_variants(path: str, test: Sequence[Problem], notes: list[str]) -> dict[Problem, list[Problem]]:
    """Returns the variants of each test problem. A note counts those whose original is not in the test split."""
    by_id, by_text = {problem.id: problem for problem in test}, defaultdict[str, list[Problem]](list)
    for problem in test:
        by_text[_plain(asked_text(problem))].append(problem)
    found, strays = defaultdict[Problem, list[Problem]](list), 0
    for variant in load_problems(path):
        where = f"{path}, id {variant.id!r}"
        text, id = (_plain(look_up(variant.columns, name)) for name in ("original_question", "original_id"))
        require(text or id, f"{where} does not name its original. Give {_COLUMNS}.")
        # The text comes first: another copy of a benchmark may number its rows otherwise.
        matches = by_text.get(text, []) if text else [by_id[id]] if id in by_id else []
        if len(matches) > 1:
            matches = [problem for problem in matches if problem is by_id.get(id)]
            require(matches, f"{where}: several test problems have its original_question. Add an original_id.")
        if not matches:
            strays += 1
            continue
        (original,) = matches
        require(
            all(variant.choices != same.choices for same in by_text.get(_plain(asked_text(variant)), ())),
            f"{where} is a test problem itself, so an oracle has seen it. Change it, or remove the row.",
        )
        found[original].append(replace(variant, id=f"{original.id}/variant{len(found[original]) + 1}"))
    require(found, f"No row of {path} has its original in the test split. Give {_COLUMNS}.")
    if strays:
        notes.append(f"{strays:,} variants in {path} are left out, as their originals are not in the test split.")
    return dict(found)


def _plain(cell: object) -> str:
    whole = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    return "" if whole is None else " ".join(str(whole).split())
