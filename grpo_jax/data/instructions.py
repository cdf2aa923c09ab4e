"""Strips the instruction that a split puts round its questions, so that it can hide no repeat."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Set
from typing import NamedTuple

NEARLY_ALL = 0.9
MANY = 0.05
SOME = 0.01

_SENTENCE_BREAK = re.compile(r"""(?<=[.?!:]) |(?<=[.?!:][$"')}]) |(?<=[。？！：])""")
_ABOUT_ANSWERING = re.compile(r"answer|step|reason|solve|solution|think|assistant|respon[ds]|reply|boxed", re.I)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_NUMBERING = re.compile(r"\W*(?:problem|question|exercise|task|item|q|no)\W*0(?: of 0|/0)?\W*", re.I)
# What is left of "Is this word a noun? level" says too little of what was asked.
_ENOUGH_TO_ASK = re.compile(r"\w\W+\w+\W+\w|\d ?[^\w\s.,] ?\d|.{20}")


class StrippedPrompt(NamedTuple):
    """A question with more and more of what may be an instruction taken off.

    `core` lacks what is surely an instruction, and so does `bare` if enough is left to ask something. `peeled` also
    lacks what may be an instruction. `unnumbered` lacks besides what may be one with a number that changes.
    """

    core: str
    bare: str
    peeled: str
    unnumbered: str


class _SharedSentences:
    """Counts the sentences that one split's questions share."""

    def __init__(self, questions: Iterable[str]) -> None:
        self.sentences: dict[str, list[str]] = {}
        lines: Counter[str] = Counter()
        for question in dict.fromkeys(questions):
            own = [" ".join(line.split()) for line in question.split("\n")]
            self.sentences[question] = [sentence for line in own for sentence in _sentences(line)]
            lines.update(set(own))
        self.counts = Counter(sentence for each in self.sentences.values() for sentence in set(each))
        # A question that ends in a formula runs on into the instruction's first sentence.
        endings = tuple(f" {sentence}" for sentence in self.shared(self.counts, MANY))
        run_on = [one for each in self.sentences.values() for one in set(each) if one.endswith(endings)]
        self.counts.update(ending[1:] for one in run_on for ending in endings if one.endswith(ending))
        about_answering = filter(_ABOUT_ANSWERING.search, self.shared(lines, MANY) | self.shared(self.counts, MANY))
        self.instructions = self.shared(self.counts, NEARLY_ALL).union(*map(_sentences, about_answering))
        self.masked = {sentence: _masked(sentence) for sentence in self.counts}
        self.masked_counts: Counter[str] = Counter()
        for sentence, count in self.counts.items():
            self.masked_counts[self.masked[sentence]] += count
        numberings = set(filter(_NUMBERING.fullmatch, self.shared(self.masked_counts, NEARLY_ALL)))
        self.is_numbered = bool(numberings)
        if numberings:
            self.sentences = {
                question: each[1:] if len(each) > 1 and self.masked[each[0]] in numberings else each
                for question, each in self.sentences.items()
            }

    def shared(self, counts: Counter[str], share: float) -> set[str]:
        least = max(2, share * len(self.sentences))
        return {text for text, count in counts.items() if count >= least}

    def unwrapped(self, other: "_SharedSentences") -> dict[str, StrippedPrompt]:
        sure = self.instructions | other.instructions
        possible = sure | (self.shared(self.counts, SOME) - other.counts.keys())
        # A template of the questions themselves is in both splits, if they have a problem in common.
        varying = self.shared(self.masked_counts, SOME) - other.masked_counts.keys() - possible
        endings = tuple(f" {one}" for one in varying if " " in one)
        varying = {one for one in varying if not one.endswith(endings)}
        forms = {}
        for question, sentences in self.sentences.items():
            core = _inside(sentences, sure) or (" ".join(sentences) if self.is_numbered else question)
            bare = core if _ENOUGH_TO_ASK.search(core) else question
            peeled = _inside(sentences, possible) or bare
            unnumbered = _inside(sentences, possible, varying) if varying else ""
            forms[question] = StrippedPrompt(core, bare, peeled, unnumbered or peeled)
        return forms


def unwrap(
    first: Collection[str], second: Collection[str]
) -> tuple[dict[str, StrippedPrompt], dict[str, StrippedPrompt]]:
    """Strips two splits' questions. An instruction of either goes from both, in case it is only a template."""
    one, other = _SharedSentences(first), _SharedSentences(second)
    return one.unwrapped(other), other.unwrapped(one)


def _sentences(line: str) -> list[str]:
    return [sentence for sentence in map(str.strip, _SENTENCE_BREAK.split(line)) if sentence]


def _masked(text: str) -> str:
    return _NUMBER.sub("0", text)


def _inside(sentences: list[str], instructions: Set[str], varying: Set[str] = frozenset()) -> str:
    """Returns the text between the instructions, or "" where nothing is taken off or nothing is left.

    `varying` are instructions with their numbers masked.
    """
    if not (instructions or varying):
        return ""
    own = [
        place
        for place, sentence in enumerate(sentences)
        if sentence not in instructions and not (varying and _masked(sentence) in varying)
    ]
    if not own:
        return ""
    text = " ".join(sentences[own[0] : own[-1] + 1])
    run_on = max((len(one) + 1 for one in instructions if text.endswith(f" {one}")), default=0)
    if varying and not run_on:
        masked = _masked(text)
        words = max((one.count(" ") + 1 for one in varying if " " in one and masked.endswith(f" {one}")), default=0)
        run_on = len(text) - len(text.rsplit(" ", words)[0])
    return text[: len(text) - run_on] if run_on or own[-1] + 1 - own[0] < len(sentences) else ""
