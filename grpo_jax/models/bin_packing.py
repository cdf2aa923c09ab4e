"""Bin-packs sequences into streams, so that streams are full and few prefixes are computed twice."""

import math
from bisect import insort
from collections.abc import Sequence
from itertools import pairwise

from grpo_jax.models.stream import Ids, shared_length

CANDIDATES = 24
CLOSE_ENOUGH = 0.99


def fill_streams(
    sequences: Sequence[Ids], budget: int, least_sizes: Sequence[float] | None = None
) -> list[tuple[list[int], int]]:
    """Packs sequences into streams of `budget` tokens, and returns each stream's sequence indices and size.

    A sequence is never split, so one that is longer than the budget gets a stream to itself. However much is shared, a
    stream's size is at least the sum of its members' `least_sizes`.
    """
    order = sorted(range(len(sequences)), key=lambda index: tuple(sequences[index]))
    tree = _PrefixTreeSizes(
        [sequences[index] for index in order], [least_sizes[index] if least_sizes else 0 for index in order]
    )
    waiting, streams = list(range(len(order))), []
    while waiting:
        members = tree.longest_run(waiting, budget)
        nearby = waiting[: len(members) + CANDIDATES]
        while tree.size(members) < CLOSE_ENOUGH * budget and (better := _improved(members, nearby, tree, budget)):
            members = better
        waiting[: len(nearby)] = sorted(set(nearby) - set(members))
        streams.append(([order[member] for member in members], tree.size(members)))
    return streams


class _PrefixTreeSizes:
    """Counts the tokens in the prefix tree of any subset of sorted sequences, which are named by rank."""

    def __init__(self, sequences: Sequence[Ids], least: Sequence[float]) -> None:
        self._lengths, self._least = [len(sequence) for sequence in sequences], least
        self._shared = [0, *(shared_length(first, second) for first, second in pairwise(sequences)), 0]

    def own_tokens(self, rank: int) -> int:
        return self._lengths[rank] - max(self._shared[rank : rank + 2])

    def size(self, members: Sequence[int]) -> int:
        tokens = self._lengths[members[0]] + sum(self._added(*pair) for pair in pairwise(members))
        return max(tokens, math.ceil(sum(self._least[member] for member in members)))

    def longest_run(self, waiting: list[int], budget: int) -> list[int]:
        tokens, least = self._lengths[waiting[0]], self._least[waiting[0]]
        for count, (previous, rank) in enumerate(pairwise(waiting), start=1):
            tokens, least = tokens + self._added(previous, rank), least + self._least[rank]
            if max(tokens, least) > budget:
                return waiting[:count]
        return waiting[:]

    def _added(self, previous: int, rank: int) -> int:
        return self._lengths[rank] - min(self._shared[previous + 1 : rank + 1])


def _improved(members: list[int], nearby: list[int], tree: _PrefixTreeSizes, budget: int) -> list[int] | None:
    """Adds or swaps the sequence that gains most. Only unshared tokens count: a prefix may be paid for again."""
    moves = [
        (tree.own_tokens(added) - (0 if dropped is None else tree.own_tokens(dropped)), added, dropped)
        for added in sorted(set(nearby) - set(members))
        for dropped in (None, *members[-CANDIDATES:])
    ]
    for gain, added, dropped in sorted(moves, key=lambda move: -move[0]):
        if gain <= 0:
            break
        changed = [member for member in members if member != dropped]
        insort(changed, added)
        if tree.size(changed) <= budget:
            return changed
    return None
