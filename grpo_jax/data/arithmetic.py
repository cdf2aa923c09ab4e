"""Generates arithmetic problems in six levels from a seed."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require

DEFAULT_LEVELS = (1,)

# From two operands and a variant: the expression, its value and the working.
_Writer = Callable[[int, int, str | int, random.Random], tuple[str, int, str]]


def _pairs(larger: range, smaller: range) -> list[tuple[int, int]]:
    return [(a, b) for a in larger for b in smaller if a >= b]


def _sum_or_difference(a: int, b: int, sign: str | int, rng: random.Random) -> tuple[str, int, str]:
    if sign == "+" and rng.random() < 0.5:
        a, b = b, a
    ones = b % 10
    partial, result = (a + b - ones, a + b) if sign == "+" else (a - b + ones, a - b)
    if ones in (0, b):
        return f"{a} {sign} {b}", result, f"{a} {sign} {b} = {result}."
    return f"{a} {sign} {b}", result, f"{a} {sign} {b - ones} = {partial}, and {partial} {sign} {ones} = {result}."


def _product(a: int, b: int, _: str | int, rng: random.Random) -> tuple[str, int, str]:
    if rng.random() < 0.5:
        a, b = b, a
    ones = b % 10
    if not ones:
        return f"{a} * {b}", a * b, f"{a} * {b} = {a * b}."
    parts = f"{a} * {b - ones} = {a * (b - ones)} and {a} * {ones} = {a * ones}"
    return f"{a} * {b}", a * b, f"{parts}, and {a * (b - ones)} + {a * ones} = {a * b}."


def _product_plus(a: int, b: int, addend: str | int, rng: random.Random) -> tuple[str, int, str]:
    expression, product, working = _product(a, b, "*", rng)
    result = product + int(addend)
    return f"{expression} + {addend}", result, f"{working} Then {product} + {addend} = {result}."


# Each level: the ranges of a and of b, and the variants of a pair. Only a >= b is listed, so a + b and b + a are one.
_LEVELS: dict[int, tuple[range, range, Sequence[str | int], _Writer]] = {
    0: (range(1, 21), range(1, 10), "+-", _sum_or_difference),
    1: (range(10, 100), range(10, 100), "+", _sum_or_difference),
    2: (range(10, 100), range(10, 100), "-", _sum_or_difference),
    3: (range(100, 1000), range(100, 1000), "+-", _sum_or_difference),
    4: (range(11, 100), range(11, 100), "*", _product),
    5: (range(11, 100), range(11, 100), range(100, 1000), _product_plus),
}
LEVELS = tuple(_LEVELS)


def generate_arithmetic(
    *, train_size: int, test_size: int, levels: Sequence[int], seed: int
) -> tuple[list[Problem], list[Problem]]:
    """Makes disjoint splits, shared equally among the levels. The test split does not depend on `train_size`."""
    test_levels, train_levels = (list(itertools.islice(itertools.cycle(levels), n)) for n in (test_size, train_size))
    streams = {
        level: _problems(level, test_levels.count(level) + train_levels.count(level), seed) for level in set(levels)
    }
    test = [next(streams[level]) for level in test_levels]
    return [next(streams[level]) for level in train_levels], test


def _problems(level: int, count: int, seed: int) -> Iterator[Problem]:
    larger, smaller, variants, write = _LEVELS[level]
    pairs = _pairs(larger, smaller)
    size = len(pairs) * len(variants)
    require(
        count <= size,
        f"Arithmetic level {level} has {size:,} problems, and {count:,} were asked for. "
        "Lower data.train_size or data.test_size, or choose other data.levels.",
    )
    rng = random.Random(f"arithmetic {level} {seed}")
    drawn: set[int] = set()
    while len(drawn) < count:
        index = rng.randrange(size)
        if index in drawn:
            continue
        drawn.add(index)
        pair, variant = divmod(index, len(variants))
        expression, result, working = write(*pairs[pair], variants[variant], rng)
        yield Problem(
            id=f"level{level}-{index}",
            question=f"What is {expression}?",
            answer=str(result),
            solution=f"{working} The answer is \\boxed{{{result}}}.",
            level=level,
        )
