"""Test problems that repeat a training problem. This cannot see what a model met in pretraining."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from string import ascii_uppercase
from typing import Literal

from grpo_jax.data.problem import Problem

LEAST_OVERLAP = 0.75

# Words that ask without changing what is asked.
FILLER = re.compile("an|the|of|is|are|what|which|following|find|compute|calculate|determine|evaluate|value|please")
LAYOUT = re.compile(r"\\(left|right|text(bf|it)?|mathrm|mbox|displaystyle|q?quad)(?![a-z])")
SPELLINGS = {"dfrac": "frac", "tfrac": "frac", "cdot": "*", "times": "*", "×": "*", "div": "/", "÷": "/", "−": "-"}
SPACE_BESIDE_SYMBOL = re.compile(r" (?=[^\w.,])|(?<=[^\w.,]) ")
THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}\b)")
TOKEN = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+|[^\w\s.,;:?'\"‘’“”`$\\(){}\[\]]")

Words = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Repeat:
    """A `stem` is a question asked again with other choices and another right answer: listed, but not a leak."""

    test: Problem
    train: Problem
    kind: Literal["exact", "near", "stem"]


def find_repeats(train: Sequence[Problem], test: Sequence[Problem]) -> list[Repeat]:
    """At most one repeat for each test problem, the closest kind, in the order of the test set."""
    by_question = defaultdict(list)
    for problem in train:
        by_question[_plain(problem.question)].append(problem)
    near = _near_repeats(train, test)

    repeats = []
    for index, problem in enumerate(test):
        same_question = by_question.get(_plain(problem.question), [])
        choices = sorted(map(_plain, problem.choices))
        if twin := next((other for other in same_question if sorted(map(_plain, other.choices)) == choices), None):
            repeats.append(Repeat(test=problem, train=twin, kind="exact"))
        elif index in near:
            repeats.append(Repeat(test=problem, train=train[near[index]], kind="near"))
        elif same_question:
            repeats.append(Repeat(test=problem, train=same_question[0], kind="stem"))
    return repeats


def repeats_within(problems: Sequence[Problem]) -> list[Problem]:
    """Those with the question and the choices of an earlier one."""
    first: dict[Words, Problem] = {}
    keys = ((_plain(problem.question), *sorted(map(_plain, problem.choices))) for problem in problems)
    return [
        problem for key, problem in zip(keys, problems, strict=True) if first.setdefault(key, problem) is not problem
    ]


def _plain(text: str) -> str:
    spaced = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return SPACE_BESIDE_SYMBOL.sub("", spaced)


def _tokens(text: str) -> Words:
    bare = LAYOUT.sub(" ", _plain(THOUSANDS_COMMA.sub("", text)))
    return tuple(SPELLINGS.get(token, token) for token in TOKEN.findall(bare))


def _near_repeats(train: Sequence[Problem], test: Sequence[Problem]) -> dict[int, int]:
    """Test index to train index, where numbers and answer are the same and one text is the other with words added."""
    groups: dict[tuple[Words, Words], tuple[dict[Words, int], dict[Words, list[int]]]] = {}
    for index, problem in enumerate(test):
        key, words = _describe(problem)
        groups.setdefault(key, ({}, defaultdict(list)))[1][words].append(index)
    for index, problem in enumerate(train):
        key, words = _describe(problem)
        if key in groups:
            groups[key][0].setdefault(words, index)

    near: dict[int, int] = {}
    for in_train, in_test in groups.values():
        train_texts, test_texts = list(in_train), list(in_test)
        swapped = ((longer, shorter) for shorter, longer in _contained(train_texts, test_texts))
        for test_words, train_words in (*_contained(test_texts, train_texts), *swapped):
            for index in in_test[test_words]:
                near.setdefault(index, in_train[train_words])
    return near


def _describe(problem: Problem) -> tuple[tuple[Words, Words], Words]:
    words = tuple(token for token in _tokens(problem.question) if not FILLER.fullmatch(token))
    numbers = tuple("-" * (before == "-") + word for before, word in pairwise(("", *words)) if word[0].isdigit())
    answer = dict(zip(ascii_uppercase, problem.choices, strict=False)).get(problem.answer, problem.answer)
    return (numbers, _tokens(answer)), words


def _contained(shorter: Sequence[Words], longer: Sequence[Words]) -> Iterator[tuple[Words, Words]]:
    """The pairs in which the first text is most of the second, in order."""
    holding = defaultdict(set)
    for index, words in enumerate(longer):
        for word in words:
            holding[word].add(index)
    for words in filter(None, shorter):
        for index in sorted(set.intersection(*sorted((holding[word] for word in set(words)), key=len))):
            remaining = iter(longer[index])
            if len(words) >= LEAST_OVERLAP * len(longer[index]) and all(word in remaining for word in words):
                yield words, longer[index]
