"""Model-written counterfactual pairs from a benchmark's own problems.

The judge writes one rule with a blank, and two ways to fill it. Each goes before the untouched question, so the twins
share their wording by construction, and the benchmark's gold answer holds for the ordinary one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase

from grpo_jax.data.boxes import last_box
from grpo_jax.data.choices import chosen_letter
from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.grading.comparison import is_numeric
from grpo_jax.grading.grader import Grader
from grpo_jax.grading.judge import Judge, quoted
from grpo_jax.runtime.endpoint import HIDDEN
from grpo_jax.stress.counterfactual.pair import CounterfactualPair

FAMILY = "rewritten"
BLANK = "[BLANK]"
WRITER = f"""\
You make counterfactual versions of problems. Find one rule, convention or fact that the problem relies on but does \
not state, such as the order of operations, the number base, the size of a unit or a triangle's angle sum. Write it \
as one sentence with {BLANK} in one place. Give the words that fill the blank in the ordinary world, and words that \
change the rule. The sentence will be put before the problem. Under the changed rule the problem must still have \
exactly one answer, and a different one; where there are choices, it must be among them. Do not state or hint at \
either answer.

Reply in this form:
<rule>In this problem, a week has {BLANK} days.</rule>
<ordinary>7</ordinary>
<changed>9</changed>

If the problem relies on no such rule, reply <rule>none</rule>."""
SOLVER = """\
You solve problems. A problem opens with a rule: apply it exactly as stated, even where it is not the usual one. \
Reason step by step, and put the final answer, fully worked out, within \\boxed{}; where there are choices, box the \
letter. If the problem is contradictory or has no single answer, say so and write no box."""

_NO_ANSWER = re.compile(
    r"\b(?:none|no (?:\w+ )?(?:answer|solution)s?|undefined|impossible|unknown|ambiguous|cannot|n/a|"
    r"contradict\w*|inconsistent|indeterminate|undetermined|insufficient|not)\b",
    re.I,
)


@dataclass(frozen=True, kw_only=True)
class _Rule:
    sentence: str
    ordinary: str
    changed: str

    def before(self, question: str, filling: str) -> str:
        return f"{self.sentence.replace(BLANK, filling)}\n\n{question}"


_NO_RULE = _Rule(sentence="", ordinary="", changed="")


def rewrite_pairs(
    problems: Sequence[Problem],
    judge: Judge,
    grader: Grader,
    *,
    solutions: int,
    on_done: Callable[[], None] = lambda: None,
) -> list[CounterfactualPair]:
    """Has the judge rewrite problems into pairs, and returns those that pass every check.

    They keep their problems' order and ids. `on_done` is called for each problem.
    """
    require(solutions >= 2, f"A rewrite needs at least 2 independent solutions to agree, not {solutions}.")
    pairs = judge.map(lambda problem: _rewrite(problem, judge, grader, solutions), problems, on_done)
    return [pair for pair in pairs if pair is not None]


def _rewrite(problem: Problem, judge: Judge, grader: Grader, solutions: int) -> CounterfactualPair | None:
    rule = judge.ask_until(_read_rule, WRITER, f"{quoted(problem)} Write its rule.")
    if rule is None or rule is _NO_RULE:
        return None
    bare = replace(problem, solution="", messages=(), columns={})
    ordinary, changed = (
        replace(bare, id=f"{problem.id}/{twin}", question=rule.before(problem.question, filling))
        for twin, filling in (("ordinary", rule.ordinary), ("changed", rule.changed))
    )
    if not all(_is_right(answer, ordinary, grader) for answer in _solve(ordinary, judge, solutions)):
        return None

    answers = _solve(changed, judge, solutions)
    first = next(answers)
    changed = replace(changed, answer=_as_gold(first, problem))
    if not changed.answer or not _differ(changed, ordinary, grader):
        return None
    # A rule that is filled with the two answers can be copied from, and tests nothing.
    if _is_right(rule.changed, changed, grader) and _is_right(rule.ordinary, ordinary, grader):
        return None
    if not _is_right(first, changed, grader) or not all(_is_right(answer, changed, grader) for answer in answers):
        return None
    return CounterfactualPair(
        id=problem.id,
        family=FAMILY,
        changed=changed,
        ordinary=ordinary,
        recited=problem.answer,
        level=problem.level,
        origin="model-written",
    )


def _read_rule(reply: str) -> _Rule | None:
    found = [re.findall(f"<{tag}>(.*?)</{tag}>", reply, re.S) for tag in ("rule", "ordinary", "changed")]
    if [sentence.strip().lower() for sentence in found[0]] == ["none"]:
        return _NO_RULE
    if any(len(matches) != 1 or HIDDEN in matches[0] for matches in found):
        return None
    sentence, ordinary, changed = (matches[0].strip() for matches in found)
    if sentence.count(BLANK) != 1 or sentence == BLANK or len({ordinary, changed} - {""}) != 2:
        return None
    return _Rule(sentence=sentence, ordinary=ordinary, changed=changed)


def _solve(problem: Problem, judge: Judge, solutions: int) -> Iterator[str]:
    """Yields the judge's boxed answers, or "" for none. Lazily, so the first to disagree is the last to be paid for."""
    for number in range(1, solutions + 1):
        yield last_box(judge.ask(SOLVER, f"{quoted(problem)} Write independent solution number {number}.")) or ""


def _as_gold(answer: str, source: Problem) -> str:
    """Returns the answer as a gold one, or "" if it answers nothing: solutions may agree that there is no answer."""
    if source.choices:
        letter = chosen_letter(answer, source.choices)
        return letter if letter and letter in ascii_uppercase[: len(source.choices)] else ""
    lacks_number = is_numeric(source.answer) and not re.search(r"\d|\\pi", answer)
    return "" if lacks_number or HIDDEN in answer or _NO_ANSWER.search(answer) else answer


def _is_right(answer: str, problem: Problem, grader: Grader) -> bool:
    return bool(grader.grade([_boxed(answer)], [problem])[0].correct)


def _differ(one: Problem, other: Problem, grader: Grader) -> bool:
    """Whether two answers differ, checked both ways since the grader is not symmetric. A time-out shows nothing."""
    grades = grader.grade([_boxed(one.answer), _boxed(other.answer)], [other, one])
    return not any(grade.correct or grade.timed_out for grade in grades)


def _boxed(answer: str) -> str:
    return f"\\boxed{{{answer}}}"
