"""Finds which of many texts are a given text with some words left out, without trying each of them."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import takewhile

Words = tuple[str, ...]


def shared_start(texts: Collection[Words]) -> Words:
    pairs = zip(min(texts), max(texts), strict=False)
    return tuple(word for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


class WordTree:
    """A radix tree of texts that have their first `start` words in common. It branches when it is first searched."""

    def __init__(self, texts: Collection[Words], start: int = 0) -> None:
        self._texts = texts
        self._path = shared_start(texts)
        self._edge = self._path[start:]
        self._shortest = min(map(len, texts))

    @cached_property
    def _branches(self) -> dict[str, "WordTree"]:
        depth, by_word = len(self._path), defaultdict(list)
        for text in self._texts:
            if len(text) > depth:
                by_word[text[depth]].append(text)
        return {word: WordTree(texts, depth) for word, texts in by_word.items()}

    def within(self, words: Words, least: int) -> Iterator[Words]:
        """Yields the texts of at least `least` words that are subsequences of `words`."""
        pending = [(self, 0)]
        while pending:
            node, place = pending.pop()
            depth = len(node._path)
            # Past this place, too few words would be left for any text below the node.
            furthest = depth + len(words) - max(node._shortest, least)
            try:
                for word in node._edge:
                    place = words.index(word, place) + 1
            except ValueError:
                continue
            if place > furthest:
                continue
            if node._shortest == depth >= least:
                yield node._path
            branches = node._branches
            pending += (
                (branches[word], place) for word in dict.fromkeys(words[place : furthest + 1]) if word in branches
            )
