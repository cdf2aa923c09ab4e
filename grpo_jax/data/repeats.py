"""Finds the problems that repeat one another. docs/statistics.md has the rules."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from string import ascii_uppercase
from typing import Literal

from grpo_jax.data.instructions import StrippedPrompt, unwrap
from grpo_jax.data.notation import plain_number, tidy
from grpo_jax.data.problem import Problem
from grpo_jax.data.subsequences import Words, WordTree, shared_start

LEAST_OVERLAP = 0.75
LONGEST_TIDIED_ANSWER = 200

# Words that ask without changing what is asked.
FILLER = re.compile("an|the|of|is|are|what|which|following|find|compute|calculate|determine|evaluate|value|please")
LAYOUT = re.compile(r"\\(left|right|text(bf|it)?|mathrm|mbox|displaystyle|q?quad)(?![a-z])")
SPELLINGS = {"dfrac": "frac", "tfrac": "frac", "cdot": "*", "times": "*", "×": "*", "div": "/", "÷": "/", "−": "-"}
SPACE_BESIDE_SYMBOL = re.compile(r" (?=[^\w.,])|(?<=[^\w.,]) ")
THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}\b)")
TOKEN = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+|[^\w\s.,;:?'\"‘’“”`$\\(){}\[\]]")

Kind = Literal["exact", "near", "stem"]
# The places of the problems that have each wording, under the numbers and the answer that they share.
_Wordings = dict[tuple[Words, Words], dict[Words, list[int]]]


def plain(text: str) -> str:
    spaced = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return SPACE_BESIDE_SYMBOL.sub("", spaced)


def closest_twins(train: Sequence[Problem], test: Sequence[Problem]) -> dict[int, tuple[int, Kind]]:
    """Maps the place of each test problem that has a twin in train, in order, to that of its closest twin."""
    if not (train and test):
        return {}
    in_train, in_test = unwrap([one.question for one in train], [one.question for one in test])
    near, plain_once = _near_twins(train, in_train, test, in_test), cache(plain)
    with_answers = all(any(one.answer for one in split) for split in (train, test))

    def keys(problem: Problem, form: StrippedPrompt) -> tuple[object, object, str]:
        """Returns the keys that repeats share. Without its instruction, a question also needs the same answer."""
        whole, bare = plain_once(problem.question), plain_once(form.core if problem.choices else form.bare)
        choices = tuple(sorted(map(plain_once, problem.choices)))
        return (whole, choices), (bare, choices, _answer(problem) if with_answers else ()), bare

    first: dict[object, int] = {}
    for place, problem in enumerate(train):
        for key in keys(problem, in_train[problem.question]):
            first.setdefault(key, place)
    twins: dict[int, tuple[int, Kind]] = {}
    for place, problem in enumerate(test):
        whole, bare, stem = keys(problem, in_test[problem.question])
        if whole in first or bare in first:
            twins[place] = first[whole if whole in first else bare], "exact"
        elif place in near:
            twins[place] = near[place], "near"
        elif stem in first and (problem.choices or train[first[stem]].choices):
            twins[place] = first[stem], "stem"
    return twins


def near_copies(problems: Sequence[Problem]) -> set[int]:
    """Returns the places of the problems that are a near repeat of an earlier one."""
    forms, _ = unwrap([one.question for one in problems], [])
    wordings = _wordings(problems, (_words(forms[one.question].bare) for one in problems))
    pairs = _contained(wordings, wordings)
    return {place for shorter, longer in pairs for place in sorted({*shorter, *longer})[1:]}


def _tokens(text: str) -> Words:
    bare = LAYOUT.sub(" ", plain(THOUSANDS_COMMA.sub("", text)))
    return tuple(SPELLINGS.get(token, token) for token in TOKEN.findall(bare))


def _words(question: str) -> Words:
    return tuple(token for token in _tokens(question) if not FILLER.fullmatch(token))


def _answer(problem: Problem) -> Words:
    return _answer_tokens(dict(zip(ascii_uppercase, problem.choices, strict=False)).get(problem.answer, problem.answer))


@lru_cache(maxsize=2**16)
def _answer_tokens(answer: str) -> Words:
    if answer.isalnum() or len(answer) > LONGEST_TIDIED_ANSWER:
        return _tokens(answer.lstrip("0") or "0") if answer.isdigit() else _tokens(answer)
    number = plain_number(tidied := tidy(answer))
    return _tokens(tidied if number is None else str(number))


def _near_twins(
    train: Sequence[Problem],
    in_train: Mapping[str, StrippedPrompt],
    test: Sequence[Problem],
    in_test: Mapping[str, StrippedPrompt],
) -> dict[int, int]:
    """Finds twins whose numbers and answer are the same, where one text is the other with words added."""
    words = cache(_words)
    train_words = [words(in_train[one.question].bare) for one in train]
    test_words = [words(in_test[one.question].bare) for one in test]

    def longer(
        problems: Sequence[Problem], forms: Mapping[str, StrippedPrompt], own: Sequence[Words], others: Sequence[Words]
    ) -> Iterator[_Wordings]:
        """Returns the longer side's wordings. Only they lose a doubtful instruction, which may be a replaced word."""
        if any(form.peeled != form.bare for form in forms.values()):
            yield _wordings(problems, (words(forms[one.question].peeled) for one in problems))
        if any(form.unnumbered != form.peeled for form in forms.values()):
            yield _wordings(problems, (words(forms[one.question].unnumbered) for one in problems))
        if trim := _trimmer(set(own), set(others)):
            yield _wordings(problems, map(trim, own))

    of_train, of_test = _wordings(train, train_words), _wordings(test, test_words)
    near: dict[int, int] = {}

    def record(test_places: Sequence[int], train_places: Sequence[int]) -> None:
        for place in test_places:
            near.setdefault(place, train_places[0])

    for wordings in (of_train, *longer(train, in_train, train_words, test_words)):
        for test_places, train_places in _contained(of_test, wordings):
            record(test_places, train_places)
    for wordings in (of_test, *longer(test, in_test, test_words, train_words)):
        for train_places, test_places in _contained(of_train, wordings):
            record(test_places, train_places)
    return near


def _trimmer(own: Collection[Words], others: Collection[Words]) -> Callable[[Words], Words] | None:
    """Returns a function that cuts off the words round all of one split's texts and not round the other's."""

    def extra(texts: Collection[Words], other_texts: Collection[Words]) -> int:
        start, other = shared_start(texts), shared_start(other_texts) if len(other_texts) > 1 else ()
        return len(start) - len(other) if other and start[-len(other) :] == other else len(start)

    if len(own) < 2:
        return None
    head, tail = extra(own, others), extra([text[::-1] for text in own], [text[::-1] for text in others])
    return (lambda words: words[head : len(words) - tail]) if head or tail else None


def _wordings(problems: Sequence[Problem], texts: Iterable[Words]) -> _Wordings:
    wordings: _Wordings = defaultdict(dict)
    for place, (problem, words) in enumerate(zip(problems, texts, strict=True)):
        numbers = tuple("-" * (before == "-") + word for before, word in pairwise(("", *words)) if word[0].isdigit())
        if words:
            wordings[numbers, _answer(problem)].setdefault(words, []).append(place)
    return wordings


def _contained(shorter: _Wordings, longer: _Wordings) -> Iterator[tuple[list[int], list[int]]]:
    """Yields the places of each pair of texts in which the first is most of the second, in order."""
    for key, texts in longer.items():
        if key in shorter:
            tree = WordTree(shorter[key])
            for words, places in texts.items():
                for found in tree.within(words, math.ceil(LEAST_OVERLAP * len(words))):
                    yield shorter[key][found], places
