"""The worker process: reads [answer, gold] as lines of JSON, and answers each with a line, true or false."""

import faulthandler
import json
import logging
import os
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

import sympy
from latex2sympy2_extended import NormalizationConfig, latex2sympy
from math_verify import verify
from math_verify.grader import should_treat_as_complex

MEMORY_LIMIT_BYTES = 4 * 2**30

_NORMALISATION = NormalizationConfig(basic_latex=True, malformed_operators=True, units=False, nits=False, boxed="none")


def equivalent(answer: str, gold: str) -> bool:
    try:
        answer_value, gold_value = _parse(answer), _parse(gold)
        return not _differ_at_a_point(answer_value, gold_value) and verify(
            gold_value, answer_value, numeric_precision=100, allow_set_relation_comp=True, timeout_seconds=None
        )
    except Exception:  # The parser reports text that is not mathematics with a bare Exception.
        return False


@lru_cache(maxsize=1024)
def _parse(latex: str) -> Any:
    # Not math_verify.parse, which hunts for a part that it can read and passes plain text to Python's eval.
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


def serve(timeout: float) -> None:
    if sys.platform == "linux":
        import resource

        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        if ceiling == resource.RLIM_INFINITY or ceiling > MEMORY_LIMIT_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, ceiling))
    logging.disable()
    replies, sys.stdout = sys.stdout, Path(os.devnull).open("w")  # noqa: SIM115
    equivalent(r"(x+1)^{2}-\frac{\sqrt{4}}{2}", "x^{2}+2x")  # Lazy imports must not count against a deadline.
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        # This watchdog is a C thread: it ends the process inside a long integer product, and with the parent gone.
        faulthandler.dump_traceback_later(timeout, exit=True, file=sys.stdout)
        verdict = equivalent(*json.loads(line))
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(verdict), file=replies, flush=True)


if __name__ == "__main__":
    serve(float(sys.argv[1]))
