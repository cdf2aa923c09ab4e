"""The final answer of a worked one, where a file keeps that in its answer column."""

import re

from grpo_jax.data.benchmarks import gsm8k_answer_and_solution
from grpo_jax.data.boxes import last_box

_BOX = re.compile(r"\\(?:boxed|fbox)")
_WORKING = re.compile(r"(?<![\\\w{])(?:[^\W\d_]{3,}|[Ss]o|is)[,:.]?\s|\d ?[-+*/×] ?\d+ ?=|[。，：]")
_PROSE = re.compile(r"\b[A-Za-z]{2,}[,:]? [A-Za-z]{2,}|Answer:")
_CLOSING = re.compile(r"(?:\b(?:so|thus|hence|therefore),? )?\bthe (?:final )?answer is:? (.{1,200}?)\.?\Z", re.I)


def worked_answer(text: str) -> tuple[str, str] | None:
    """The answer and the solution. None for what is only an answer, even a boxed one."""
    if "\n#### " in text:
        _, _, after = text.rpartition("####")[2].strip().partition("\n")
        # Before a box, the hashes are a Markdown heading.
        if not last_box(after):
            return gsm8k_answer_and_solution(text.removesuffix(after) if _PROSE.search(after) else text)
    if box := last_box(text):
        before = _BOX.split(text, maxsplit=1)[0]
        return (box, text) if _WORKING.search(before) or "\n#### " in before else None
    if (closing := _CLOSING.search(text)) and not _PROSE.search(closing[1]):
        working = text[: closing.start()]
        if working.endswith("\n") or re.search(r"\d", closing[1]):
            answer, solution = gsm8k_answer_and_solution(f"{working.rstrip(', ')}####{without_dollars(closing[1])}")
            return answer, solution.strip()
    return None


def without_dollars(answer: str) -> str:
    return re.sub(r"\A(\$\$?)([^$]+)\1\Z", r"\2", answer).strip()
