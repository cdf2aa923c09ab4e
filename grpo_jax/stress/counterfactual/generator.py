"""Generates problems under a changed rule, each with its ordinary twin. docs/stress_tests.md lists the families."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.stress.counterfactual.measure_families import CALENDAR, CLOCK, TRIANGLE
from grpo_jax.stress.counterfactual.notation_families import BASE, OPERATOR, ORDER
from grpo_jax.stress.counterfactual.pair import CounterfactualPair
from grpo_jax.stress.counterfactual.puzzle import Puzzle

_FAMILIES = {
    "order": ORDER,
    "base": BASE,
    "operator": OPERATOR,
    "triangle": TRIANGLE,
    "calendar": CALENDAR,
    "clock": CLOCK,
}
FAMILIES: tuple[str, ...] = tuple(_FAMILIES)
LEVELS = (1, 2, 3)
MAX_PAIRS_PER_FAMILY_AND_LEVEL = 10_000
LARGEST_ANSWER = 999

_ASK_FOR_FEWER = "Ask for fewer pairs, or for more families or levels."


def generate_pairs(
    *, count: int, families: Sequence[str], levels: Sequence[int], seed: int
) -> list[CounterfactualPair]:
    """Generates distinct pairs from each family and level in turn. A higher count only adds to the end."""
    _require_known("family", families, FAMILIES)
    _require_known("level", levels, LEVELS)
    require(count >= 1, f"At least one counterfactual pair must be asked for, not {count}.")
    kinds = [(family, level) for level in LEVELS for family in FAMILIES if level in levels and family in families]
    require(
        count <= len(kinds) * MAX_PAIRS_PER_FAMILY_AND_LEVEL,
        f"{count:,} counterfactual pairs are more than {MAX_PAIRS_PER_FAMILY_AND_LEVEL:,} for each family and level. "
        + _ASK_FOR_FEWER,
    )
    turns = list(itertools.islice(itertools.cycle(kinds), count))
    drawn = {}
    for (family, level), share in Counter(turns).items():
        pairs = list(itertools.islice(_pairs(family, level, seed), share))
        require(
            len(pairs) == share,
            f"The counterfactual family {family} has {len(pairs):,} pairs at level {level}, and its share of "
            f"{count:,} is {share:,}. {_ASK_FOR_FEWER}",
        )
        drawn[family, level] = iter(pairs)
    return [next(drawn[kind]) for kind in turns]


def _require_known(name: str, chosen: Sequence[Any], known: Sequence[Any]) -> None:
    hint = f"Give a list of one or more of {', '.join(map(str, known))}."
    require(chosen and not isinstance(chosen, str), f"No list of counterfactual {name} choices was given. {hint}")
    for choice in chosen:
        require(choice in known, f"There is no counterfactual {name} {choice!r}. {hint}")


def _pairs(family: str, level: int, seed: int) -> Iterator[CounterfactualPair]:
    make_puzzle, ranges = _FAMILIES[family][level]
    rng = random.Random(f"counterfactual {family} {level} {seed}")
    for index in _shuffled(math.prod(map(len, ranges)), rng):
        puzzle = make_puzzle(*_choice_at(index, ranges))
        if not (rules := _distinguishing_rules(puzzle)):
            continue
        variant = rng.randrange(len(rules) * len(puzzle.wordings))
        rule, wording = _choice_at(variant, (rules, puzzle.wordings))
        pair_id = f"{family}-{level}-{index}-{variant}"
        changed, ordinary = (
            Problem(
                id=f"{pair_id}/{twin}",
                question=wording.format(rule=stated),
                answer=str(puzzle.answers[stated]),
                level=level,
            )
            for twin, stated in (("changed", rule), ("ordinary", puzzle.ordinary_rule))
        )
        yield CounterfactualPair(
            id=pair_id, family=family, changed=changed, ordinary=ordinary, recited=ordinary.answer, level=level
        )


def _distinguishing_rules(puzzle: Puzzle) -> list[str]:
    """Returns the rules whose answer differs from the ordinary rule's, and so tells following from reciting."""
    short = {rule: answer for rule, answer in puzzle.answers.items() if answer is not None and answer <= LARGEST_ANSWER}
    recited = short.get(puzzle.ordinary_rule)
    return [] if recited is None else [rule for rule, answer in short.items() if answer != recited]


def _shuffled(size: int, rng: random.Random) -> Iterator[int]:
    """A Fisher-Yates shuffle of range(size) that costs only as much as is drawn from it."""
    moved: dict[int, int] = {}
    for last in reversed(range(size)):
        place = rng.randint(0, last)
        yield moved.get(place, place)
        moved[place] = moved.get(last, last)


def _choice_at(index: int, ranges: Sequence[Sequence[Any]]) -> list[Any]:
    choice = []
    for values in ranges:
        index, place = divmod(index, len(values))
        choice.append(values[place])
    return choice
