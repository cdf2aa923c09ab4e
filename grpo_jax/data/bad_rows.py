"""Puts the faults of many rows into one message."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from grpo_jax.errors import InputError

MOST_CAUSES = 20
MOST_ROWS = 300

UNGRADABLE = (
    "the answer is not graded right even against itself. Write only the final answer. In a box, braces must balance."
)


class BadRows(InputError):
    """The refusal of a file for its bad rows, with the fault of each by its number."""

    def __init__(self, message: str, faults: Mapping[int, str] | None = None, split: str | None = None) -> None:
        super().__init__(message)
        self.faults, self.split = faults or {}, split


def name_rows(numbers: Sequence[int], most: int = 20) -> str:
    more = f" and {len(numbers) - most:,} more" if len(numbers) > most else ""
    return f"row{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers[:most]))}{more}"


def fault_lines(name: str, faults: Mapping[int, str], *, total: int) -> list[str]:
    """Returns a line for each cause. Where all `total` rows are bad the cause is the layout, and a few will do."""
    causes, rows = (3, 5) if len(faults) == total > MOST_CAUSES else (MOST_CAUSES, MOST_ROWS)
    by_cause = defaultdict(list)
    for number in sorted(faults):
        by_cause[faults[number]].append(number)
    groups = list(by_cause.items())
    if rest := sorted(number for _, numbers in groups[causes:] for number in numbers):
        groups[causes:] = [("other faults.", rest)]
    return [f"{name}, {name_rows(numbers, rows)}: {cause}" for cause, numbers in groups]


def refusal(name: str, faults: Mapping[int, str], *, total: int, hints: Sequence[str] = ()) -> str:
    lines = [*fault_lines(name, faults, total=total), *hints]
    if len(faults) < total:
        count = f"{len(faults):,} of {total:,} rows {'is' if len(faults) == 1 else 'are'} bad"
        lines.append(f"{count}. To go on with the others, set data.skip_bad_rows=true.")
    return "\n".join(lines)


def skipped_notes(name: str, faults: Mapping[int, str], *, total: int) -> list[str]:
    summary = f"{name}: left out {len(faults):,} of {total:,} rows as bad (data.skip_bad_rows=true)."
    return [summary, *fault_lines(name, faults, total=total)]
