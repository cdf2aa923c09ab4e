"""Variants of a word problem whose calculator notes give its whole computation, as many of GSM8K's do.

A number is changed only where there is no doubt about what it stands for in the notes.
"""

import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from grpo_jax.data.calculator import CalculatorNote, calculate, read_notes
from grpo_jax.stress.variants.numerals import NUMERAL, is_whole, renumbered, value_of

_COUNTING = "one two three four five six seven eight nine ten eleven twelve"
# Numbers that a solution may use though the question has only a word for them.
_IMPLIED = {
    **{word: str(number) for number, word in enumerate(_COUNTING.split(), start=1)},
    r"twice|double[sd]?|half|halves|pairs?|couples?|both|twins?": "2 .5",
    r"thrice|triple[sd]?|thirds?": "3",
    r"quarters?|fourths?|quadruple[sd]?": "4 .25 25",
    r"fifths?": "5",
    r"dozens?": "12",
    r"twenty": "20",
    r"\w*week\w*": "7",
    r"months?|monthly": "4 30 12",
    r"years?|yearly|annual\w*": "12 52 365",
    r"days?|daily": "24",
    r"hours?|minutes?": "60",
    r"percent\w*|cents?": "100 .01",
}
# A number that these follow or precede is a part of something else, or is set by the world: a rate, a fraction, a
# time, a rank, a banknote, a unit's size, or a part of a whole that may not be given as a number.
_BOUND_AFTER = re.compile(
    r"\s?(?:%|percent|[/:]\s?\d|[ap]\.?m\b|o'clock|\d+/\d)|(?:st|nd|rd|th)\b|(?:[ -]dollar)? (?:bill|note|coin)s?\b|"
    r" \w+ (?:in|to|per) (?:a |an |one |1 )?(?:gallon|quart|pint|pound|ton|foot|yard|mile|inch|kilo\w+|meter|liter)\b",
    re.I,
)
_BOUND_BEFORE = re.compile(
    r"(?:\d\s?[/:]\s?|[A-Za-z#]|\b(?:grade|day|week|level|floor|class|room|first|last|other|remaining) )$", re.I
)
_ARTICLE = re.compile(r"\b([Aa])n? (?=\$?(\d+))")
_LIMITS = {"day": (7, 31), "hour": (12, 24), "month": (12,), "minute": (60,), "week": (52,), "year": (12, 19, 90)}
_UNIT = re.compile(rf"[ -]({'|'.join(_LIMITS)})")
# Up to here, a number that the notes use twice may well be two things: 3 apples, and the 3 people who are named.
_SMALL = 12
_SPREAD = Fraction(2, 5)


@dataclass(frozen=True)
class WordProblem:
    """A word problem with its computation. `free` has the values that can change, with their units' limits."""

    text: str
    notes: Sequence[CalculatorNote]
    free: Mapping[Fraction, tuple[int, ...]]
    given: Sequence[Fraction]
    results: Sequence[Fraction]

    @classmethod
    def read(cls, text: str, answer: str, solution: str) -> "WordProblem | None":
        notes = [note for note in read_notes(solution) if not NUMERAL.fullmatch(note.expression.lstrip("+"))]
        results = _results(notes, {})
        if not results or results != [calculate(note.result) for note in notes]:
            return None
        if results[-1] != calculate(answer.replace(",", "")) or results[-1].denominator != 1:
            return None
        mentions = list(NUMERAL.finditer(text))
        given, implied = [value_of(mention[0]) for mention in mentions], _implied(text)
        uses = Counter(value_of(numeral) for note in notes for numeral in NUMERAL.findall(note.expression))
        if not _is_whole_computation(notes, results, set(given), implied, uses):
            return None
        free = {
            value: _LIMITS[unit[1]] if (unit := _UNIT.match(text, mention.end())) else ()
            for mention, value in zip(mentions, given, strict=True)
            if _stands_alone(mention) and value > 2 and given.count(value) == 1 and value not in implied
            if uses[value] == 1 or (uses[value] and value > _SMALL)
        }
        return cls(text, notes, free, given, results) if free else None

    def draw(self, rng: random.Random) -> tuple[str, int] | None:
        """Draws a question and its answer, or None where this draw does not keep the story possible."""
        new = {value: _nearby(int(value), rng) for value in self.free}
        results = _results(self.notes, new)
        if not results or not all(map(_is_alike, self.results, results)):
            return None
        if any((value <= limit) != (new[value] <= limit) for value, limits in self.free.items() for limit in limits):
            return None
        before, after = [*self.given, *self.results], [*(new.get(value, value) for value in self.given), *results]
        # What was more than something else must stay so: the story may say it, or need it.
        if _ranks(before) != _ranks(after):
            return None
        text = renumbered(self.text, lambda numeral: new.get(value_of(numeral)))
        return _ARTICLE.sub(_article, text), int(results[-1])


def _results(notes: Sequence[CalculatorNote], new: Mapping[Fraction, int]) -> list[Fraction]:
    """Recomputes each note with these values in place of the old ones. Returns [] if one cannot be computed."""
    values: dict[Fraction, Fraction | int] = dict(new)
    results = []
    for note in notes:
        expression = NUMERAL.sub(lambda old: f"({values.get(value_of(old[0]), old[0])})", note.expression)
        result, written = calculate(expression), calculate(note.result)
        if result is None or written is None:
            return []
        values[written] = result
        results.append(result)
    return results


def _implied(text: str) -> set[Fraction]:
    spelt = text.replace("%", " percent")
    words = [numbers for pattern, numbers in _IMPLIED.items() if re.search(rf"\b(?:{pattern})\b", spelt, re.I)]
    shares = [value_of(found[1]) / 100 for found in re.finditer(rf"({NUMERAL.pattern}) *percent", spelt)]
    return {Fraction(1), *shares, *map(Fraction, " ".join(words).split())}


def _is_whole_computation(
    notes: Sequence[CalculatorNote],
    results: Sequence[Fraction],
    given: set[Fraction],
    implied: set[Fraction],
    uses: Counter[Fraction],
) -> bool:
    """Whether every operand has one source, and every given number and every result but the last is used."""
    known = given | implied
    for note, result in zip(notes, results, strict=True):
        if not {value_of(numeral) for numeral in NUMERAL.findall(note.expression)} <= known or result in known:
            return False
        known = known | {result}
    return all(uses[value] or (value / 100 in implied and uses[value / 100]) for value in {*given, *results[:-1]})


def _stands_alone(mention: re.Match[str]) -> bool:
    text = mention.string
    bound = _BOUND_AFTER.match(text, mention.end()) or _BOUND_BEFORE.search(text[: mention.start()])
    return is_whole(mention[0]) and not bound


def _nearby(value: int, rng: random.Random) -> int:
    """Draws a number near `value` and as round as it, where that leaves a choice."""
    reach = max(2, int(value * _SPREAD))
    steps = [factor * 10**power for power in range(len(str(value))) for factor in (1, 5)]
    step = max(step for step in steps if value % step == 0 and 2 * step <= reach)
    return max(2, value + step * rng.randint(-(reach // step), reach // step))


def _is_alike(old: Fraction, new: Fraction) -> bool:
    """Whether `new` has the sign of `old`, and is whole if that is, or else in whole cents."""
    return (old > 0) == (new > 0) and (new * (1 if old.denominator == 1 else 100)).denominator == 1


def _article(found: re.Match[str]) -> str:
    return found[1] + "n" * (found[2].startswith("8") or found[2] in ("11", "18")) + " "


def _ranks(values: Sequence[Fraction | int]) -> list[int]:
    ordered = sorted(set(values))
    return [ordered.index(value) for value in values]
