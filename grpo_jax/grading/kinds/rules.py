"""Compares an answer with the gold one. Each kind is decided here, or put in a form that `comparison` decides."""

from collections.abc import Callable
from functools import lru_cache

from grpo_jax.data.notation import spelling, tidy
from grpo_jax.data.problem import Problem
from grpo_jax.grading import comparison
from grpo_jax.grading.comparison import MAX_ANSWER_CHARACTERS, SymbolicCheck
from grpo_jax.grading.kinds import brackets, names, options, python, ratios, repeating, sets, symbols, units

# Each takes a tidy answer, a tidy gold answer and the question, and returns a verdict, the algebra that gives one, or
# the pair to go on with.
_KINDS: tuple[Callable[[str, str, str], bool | SymbolicCheck | tuple[str, str]], ...] = (
    options.without_labels,
    python.as_latex,
    brackets.compare_brackets,
    sets.as_intervals,
    names.without_names,
    ratios.compare_times,
    units.without_units,
    repeating.as_fractions,
    ratios.compare_ratios,
)


def compare(answer: str, problem: Problem) -> bool | SymbolicCheck:
    gold, question = problem.answer, problem.question
    if problem.choices or max(len(answer), len(gold)) > MAX_ANSWER_CHARACTERS:
        return comparison.compare(answer, problem)
    if _is_digits(answer) and _is_digits(gold):
        return int(answer) == int(gold)
    pair = _read(answer), _read(gold)
    if comparison.gold_letter(pair[1]):
        return comparison.compare(answer, problem)
    if spelling(pair[0]) == spelling(pair[1]) != "":
        return not units.contradict(*pair)  # Letter case alone tells mW from MW.
    for kind in _KINDS:
        outcome = kind(*pair, question)
        if isinstance(outcome, bool | SymbolicCheck):
            return outcome
        pair = outcome
    return comparison.compare_tidy(*pair, question)


def is_numeric(gold: str) -> bool:
    if len(gold) > MAX_ANSWER_CHARACTERS:
        return False
    return _is_digits(gold) or comparison.is_numeric(units.value_of(_read(gold)))


def _is_digits(text: str) -> bool:
    return text.isascii() and text.isdigit()


@lru_cache(maxsize=4096)
def _read(text: str) -> str:
    return symbols.braced_roots(tidy(repeating.overlined(symbols.as_latex(text))))
