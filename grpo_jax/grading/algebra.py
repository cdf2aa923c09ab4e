"""Asks Math-Verify whether two answers are equal. It runs in a worker process."""

import logging
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import sympy
from latex2sympy2_extended import NormalizationConfig, latex2sympy
from math_verify import verify
from math_verify.grader import should_treat_as_complex
from sympy.core.relational import Relational

MEMORY_LIMIT_BYTES = 4 * 2**30

_NORMALISATION = NormalizationConfig(basic_latex=True, malformed_operators=True, units=False, nits=False, boxed="none")

_REALS = r"(?:\\mathbb\{R\}|R)"
_BUILDER = re.compile(rf"\\?\{{ ?([a-zA-Z]|\\[a-z]+) ?(?:\\in ?{_REALS} ?)?(?:[|:]|\\mid) ?(.+?) ?\\?\}}")
_MEMBER = re.compile(r"([a-zA-Z]|\\[a-z]+) ?\\in(?![a-z]) ?(.+)")
_OR = re.compile(r",? ?(?:(?<![a-z])or(?![a-z])|\\lor|\\vee) ?")
_AND = re.compile(r",? ?(?:(?<![a-z])and(?![a-z])|\\land|\\wedge) ?")
_SIGN_OF_A_SET = re.compile(r"[<>]|\\(?:[lgn]e|in|mathbb|setminus)(?![a-z])")


def equivalent(answer: str, gold: str, tolerance: str = "0") -> bool:
    """Says whether Math-Verify finds the two equal, and no veto stands against it."""
    try:
        if margin := sympy.Rational(tolerance):
            return bool(abs((_parse(answer) - _parse(gold)).doit().evalf(50)) <= margin)
        if _SIGN_OF_A_SET.search(f"{answer} {gold}") and (ours := _real_set(answer)) and (theirs := _real_set(gold)):
            return len(ours[0] | theirs[0]) < 2 and _verify(ours[1], theirs[1])
        return _verify(_parse(answer), _parse(gold))
    except Exception:  # The parser reports text that is not mathematics with a bare Exception.
        return False


def _verify(answer: Any, gold: Any) -> bool:
    # Math-Verify compares statements by their solutions, and so finds any two equal that have none.
    if isinstance(gold, Relational | sympy.And) and not gold.free_symbols:
        return str(gold) in (str(answer), str(getattr(answer, "reversed", "")))
    if _differ_at_a_point(answer, gold) or not verify(gold, answer, numeric_precision=100, timeout_seconds=None):
        return False
    if isinstance(gold, sympy.Eq) and isinstance(answer, sympy.Eq) and isinstance(gold.rhs, sympy.Expr):
        sides = [abs(equation.lhs - equation.rhs) for equation in (answer, gold)]
        return not _differ_at_a_point(*sides) or bool(sympy.solve(gold, gold.free_symbols))
    return True


def _real_set(text: str) -> tuple[set[str], sympy.Set] | None:
    """Reads intervals, solved inequalities or a set-builder as a set of reals, with the variable it leaves free."""
    variables, parts = set(), []
    if member := _MEMBER.fullmatch(text):
        variables, text = {_parse(member[1])}, member[2]
    for piece in map(str.strip, text.split(r"\cup")):
        if builder := _BUILDER.fullmatch(piece):
            condition = re.sub(rf", ?{re.escape(builder[1])} ?\\in ?{_REALS}$", "", builder[2])
            parts.append(_solutions(condition.replace(",", " and "), _parse(builder[1])))
        elif isinstance(value := _parse(piece), sympy.Set) and not isinstance(value, sympy.FiniteSet):
            parts.append(value)
        elif len(value.free_symbols) == 1:
            variables |= value.free_symbols
            parts.append(_solutions(piece, *value.free_symbols))
        else:
            return None
    return None if None in parts else ({symbol.name for symbol in variables}, sympy.Union(*parts).doit())


def _solutions(condition: str, variable: sympy.Symbol) -> sympy.Set | None:
    """Returns the numbers that inequalities allow, if each has the variable alone on one side."""
    alternatives = []
    for alternative in _OR.split(condition):
        allowed = []
        for bound in (bound for chain in _AND.split(alternative) for bound in sympy.And.make_args(_parse(chain))):
            if not isinstance(bound, Relational) or variable not in bound.args or bound.rel_op == "==":
                return None
            solved = bound if bound.lhs == variable else bound.reversed
            end, is_open = solved.rhs.doit(), solved.rel_op in ("<", ">", "!=")
            if end.has(variable):
                return None
            below, above = sympy.Interval(-sympy.oo, end, True, is_open), sympy.Interval(end, sympy.oo, is_open, True)
            allowed.append({"<": below, ">": above, "!": below | above}[solved.rel_op[0]])
        alternatives.append(sympy.Intersection(*allowed))
    return sympy.Union(*alternatives)


@lru_cache(maxsize=1024)
def _parse(latex: str) -> Any:
    # Not math_verify.parse, which hunts for a part that it can read and passes plain text to Python's eval.
    latex = re.sub(r",? (?:and|or) ", ", ", latex)
    return latex2sympy(latex, is_real=not should_treat_as_complex(latex), normalization_config=_NORMALISATION)


def _differ_at_a_point(answer: Any, gold: Any) -> bool:
    """Refutes most wrong answers without simplifying, and sees differences that math-verify takes for rounding."""
    try:
        if not all(isinstance(value, sympy.Expr) and not value.is_Matrix for value in (answer, gold)):
            return False
        difference = answer.doit() - gold.doit()
        symbols = sorted(difference.free_symbols, key=str)
        point = {symbol: sympy.Rational(17 + 6 * index, 13) for index, symbol in enumerate(symbols)}
        size = abs(difference.subs(point).evalf(15, strict=True))
        return bool(size.is_Float and size > 0)
    except (ArithmeticError, TypeError, ValueError):
        return False


def prepare_worker() -> Callable[[Sequence[Any]], bool]:
    if sys.platform == "linux":
        import resource

        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        if ceiling == resource.RLIM_INFINITY or ceiling > MEMORY_LIMIT_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, ceiling))
    logging.disable()
    sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    equivalent(r"(x+1)^{2}-\frac{\sqrt{4}}{2}", "x^{2}+2x")  # Lazy imports must not count against a deadline.
    return lambda check: bool(equivalent(*check))
