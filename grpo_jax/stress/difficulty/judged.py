"""Model-labelled difficulty, in five levels."""

import re
from collections.abc import Callable, Sequence

from grpo_jax.data.problem import Problem
from grpo_jax.grading.judge import Judge, quoted

RUBRIC = """\
You rate how hard a problem is for a capable student of its subject. Rate the shortest sound way to the answer, and \
not the length of the text or the size of the numbers.

1. Direct: one recalled fact, or one operation that the problem spells out.
2. Routine: two or three steps of one standard method, and it is plain which method.
3. Multi-step: the solver must choose a method, or join two standard ideas over several steps.
4. Demanding: a step that is not obvious, careful cases, or a long chain of ideas from different topics.
5. Exceptional: several insights that are not obvious, or a specialist's knowledge; most strong students would fail."""
TASK = (
    "Do not solve it. Say in at most three sentences what solving it takes. "
    'Then end with a line of the form "Level: N", where N is one whole number from 1 to 5.'
)

_DECORATION = re.compile(r"[*_`#$\"]")
_VERDICT = re.compile(r"(?:\A|(?:^ *|[.!] +)(?:difficulty )?level *[:=]?\s*)([1-5])\.?\Z", re.I | re.M)
_STATED = re.compile(r"\blevel *[:=]\s*(\d+)|^ *level +(\d+)\W*$", re.I | re.M)


def judge_levels(
    problems: Sequence[Problem], judge: Judge, on_label: Callable[[], None] = lambda: None
) -> list[int | None]:
    """A level from 1 to 5 for each problem, or None where no attempt gave one. `on_label` is called for either."""
    return judge.map(lambda p: judge.ask_until(read_level, RUBRIC, f"{quoted(p)} {TASK}"), problems, on_label)


def read_level(reply: str) -> int | None:
    """The level that ends a reply, unless the reply also states another."""
    text = _DECORATION.sub("", reply).strip()
    verdict = _VERDICT.search(text)
    if verdict is None or any("".join(stated) != verdict[1] for stated in _STATED.findall(text)):
        return None
    return int(verdict[1])
