"""Counterfactual families that change a familiar constant: a triangle's angle sum, the week, the year or the hour."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from grpo_jax.stress.counterfactual.puzzle import Puzzle, PuzzleLevel

# In each list of a constant's values, the first is the ordinary one.
_ANGLE_SUMS = (180, 120, 150, 200, 240, 270, 300, 360)
_WEEKS = (7, 4, 5, 6, 8, 9, 10)
_YEARS = (12, 8, 9, 10, 14, 15, 20)
_DIALS = (12, 8, 9, 10, 14, 15, 16)
_HOURS = (60, 40, 50, 70, 80, 90, 100)

# The grader takes neither "day 3" for 3 nor "7:00" for 7.
_NUMBER_ONLY = "Give just the number."


class _Unit(NamedTuple):
    whole: str
    part: str
    sizes: Sequence[int]


def _puzzle(wordings: Sequence[str], constants: Sequence[int], answer: Callable[[int], int | None]) -> Puzzle:
    answers = {str(constant): answer(constant) for constant in constants}
    return Puzzle(wordings=wordings, answers=answers, ordinary_rule=str(constants[0]))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _triangle(facts: str, angles: Callable[[int], tuple[int, int, int]]) -> Puzzle:
    """Builds a puzzle that asks for the third angle. `angles` takes the angle sum, and may round down."""

    def third(total: int) -> int | None:
        found = angles(total)
        return found[2] if sum(found) == total and all(0 < angle < 180 for angle in found) else None

    wordings = (
        f"A triangle's angles sum to {{rule}} degrees. {facts}. How many degrees is the third?",
        f"Suppose that the angles of a triangle add up to {{rule}} degrees. {facts}. Find the third, in degrees.",
        f"In this geometry, a triangle's three angles total {{rule}} degrees. {facts}. What is the third, in degrees?",
    )
    return _puzzle(wordings, _ANGLE_SUMS, third)


def _two_angles(first: int, second: int) -> Puzzle:
    facts = f"The first is {first} degrees and the second is {second} degrees"
    return _triangle(facts, lambda total: (first, second, total - first - second))


def _angle_and_excess(first: int, excess: int) -> Puzzle:
    def angles(total: int) -> tuple[int, int, int]:
        third = (total - first - excess) // 2
        return first, third + excess, third

    return _triangle(f"The first is {first} degrees and the second is {excess} degrees more than the third", angles)


def _excess_and_multiple(excess: int, multiple: int, further: int) -> Puzzle:
    def angles(total: int) -> tuple[int, int, int]:
        third = (total - excess - further) // (multiple + 2)
        return third + excess, multiple * third + further, third

    first = f"The first is {excess} degrees more than the third"
    return _triangle(f"{first} and the second is {further} degrees more than {multiple} times the third", angles)


def _conversion(unit: _Unit, wholes: int, parts: int) -> Puzzle:
    whole, part = unit.whole, unit.part
    span = _count(wholes, whole) + (f" and {_count(parts, part)}" if parts else "")
    wordings = (
        f"Every {whole} has {{rule}} {part}s. How many {part}s are there in {span}?",
        f"Suppose that one {whole} is {{rule}} {part}s long. What is the total number of {part}s in {span}?",
        f"With {{rule}} {part}s in each {whole}, how many {part}s long is a wait of {span}?",
    )
    return _puzzle(wordings, unit.sizes, lambda size: wholes * size + parts)


def _around(start: int, steps: int) -> Callable[[int], int | None]:
    return lambda size: (start - 1 + steps) % size + 1 if start <= size else None


def _weekday(today: int, question: str, steps: int) -> Puzzle:
    rules = (
        "A week has {rule} days, numbered from 1, and day 1 follows the last.",
        "Suppose that the days of the week run from day 1 to day {rule}, then start again at day 1.",
        "In this calendar, each week is days 1 to {rule}, and day 1 comes after day {rule}.",
    )
    wordings = [f"{rule} Today is day {today}. {question} {_NUMBER_ONLY}" for rule in rules]
    return _puzzle(wordings, _WEEKS, _around(today, steps))


def _other_day(today: int, days: int, direction: int) -> Puzzle:
    when = "after" if direction > 0 else "before"
    return _weekday(today, f"Which day number of its week is the day {days} days {when} today?", direction * days)


def _repeating_day(today: int, interval: int, lesson: int) -> Puzzle:
    question = f"Lesson 1 is today, and each lesson is {interval} days after the one before."
    return _weekday(today, f"{question} Which day number of its week is lesson {lesson} on?", interval * (lesson - 1))


def _dial(now: int, hours: int, direction: int) -> Puzzle:
    span = _count(hours, "hour")
    question = f"What will it show {span} from now?" if direction > 0 else f"What did it show {span} ago?"
    rules = (
        "A clock shows the hours 1 to {rule} in turn, then 1 again.",
        "Suppose that a clock counts the hours from 1 to {rule}, and 1 follows {rule}.",
        "This clock has {rule} hours, numbered from 1, and 1 follows the last.",
    )
    wordings = [f"{rule} It shows {now} now. {question} {_NUMBER_ONLY}" for rule in rules]
    return _puzzle(wordings, _DIALS, _around(now, direction * hours))


def _elapsed(hour: int, minute: int, hours_later: int, last_minute: int) -> Puzzle:
    span = f"from {minute} minutes past {hour} to {last_minute} minutes past {hour + hours_later} on the same morning"
    wordings = (
        f"Every hour has {{rule}} minutes. How many minutes pass {span}?",
        f"Suppose that one hour is {{rule}} minutes long. A walk lasts {span}. How many minutes is that?",
        f"With {{rule}} minutes in each hour, how many minutes long is a wait {span}?",
    )

    def minutes(size: int) -> int | None:
        return hours_later * size + last_minute - minute if max(minute, last_minute) < size else None

    return _puzzle(wordings, _HOURS, minutes)


_CALENDAR_UNITS = (_Unit("week", "day", _WEEKS), _Unit("year", "month", _YEARS))
_CLOCK_UNITS = (_Unit("hour", "minute", _HOURS), _Unit("minute", "second", _HOURS))

TRIANGLE = {
    1: PuzzleLevel(_two_angles, (range(5, 175, 5), range(5, 175, 5))),
    2: PuzzleLevel(_angle_and_excess, (range(10, 121), range(2, 61))),
    3: PuzzleLevel(_excess_and_multiple, (range(2, 61), range(2, 6), range(2, 41))),
}
CALENDAR = {
    1: PuzzleLevel(_conversion, (_CALENDAR_UNITS, range(1, 11), range(30))),
    2: PuzzleLevel(_other_day, (range(1, 8), range(2, 61), (1, -1))),
    3: PuzzleLevel(_repeating_day, (range(1, 8), range(2, 21), range(3, 21))),
}
CLOCK = {
    1: PuzzleLevel(_conversion, (_CLOCK_UNITS, range(1, 6), range(60))),
    2: PuzzleLevel(_dial, (range(1, 13), range(1, 41), (1, -1))),
    3: PuzzleLevel(_elapsed, (range(1, 7), range(5, 60, 5), range(1, 6), range(5, 60, 5))),
}
