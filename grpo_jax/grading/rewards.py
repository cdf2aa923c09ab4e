"""Users' own reward functions, checked before their values can reach an update."""

import importlib
import math
import sys
import traceback
from collections.abc import Callable, Mapping, Set
from pathlib import Path
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, require

RewardFunction = Callable[[list[str], list[Problem]], list[float]]

_LARGEST_FLOAT32 = 3.4e38


def load_reward_function(spec: str) -> RewardFunction:
    function = _import_function(spec)

    def checked(responses: list[str], problems: list[Problem]) -> list[float]:
        try:
            result = function(list(responses), list(problems))
        except Exception as error:
            row = _first_failing_row(function, responses, problems)
            place = "" if row is None else f" for {_describe_row(row, problems)}"
            raise InputError(f"The reward function {spec} raised {_describe_error(error)}{place}.") from error
        values = result.tolist() if hasattr(result, "tolist") else result
        require(
            hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping | Set),
            f"The reward function {spec} returned a {type(values).__name__}. Return a list with one number a response.",
        )
        require(
            len(values) == len(responses),
            f"The reward function {spec} returned {len(values)} values for {len(responses)} responses. "
            "Return one number a response.",
        )
        for row, value in enumerate(values):
            if not _is_finite_number(value):
                raise InputError(
                    f"The reward function {spec} returned {value!r:.80} for {_describe_row(row, problems)}. "
                    "Return a finite number."
                )
        return [float(value) for value in values]

    return checked


def _import_function(spec: str) -> Callable[..., Any]:
    module_name, _, name = spec.partition(":")
    require(
        name.isidentifier() and all(part.isidentifier() for part in module_name.split(".")),
        f"reward.function={spec} is not of the form module:name. For score() in my_reward.py, write my_reward:score.",
    )
    module_name = module_name.removesuffix(".py")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise InputError(
            f"reward.function={spec}: cannot import {module_name} from {Path.cwd()} ({type(error).__name__}: {error})."
        ) from error
    require(callable(getattr(module, name, None)), f"reward.function={spec}: {module!r} has no function {name}.")
    return getattr(module, name)


def _first_failing_row(function: Callable[..., Any], responses: list[str], problems: list[Problem]) -> int | None:
    for row, (response, problem) in enumerate(zip(responses, problems, strict=True)):
        try:
            function([response], [problem])
        except Exception:
            return row
    return None


def _is_finite_number(value: Any) -> bool:
    try:
        return math.isfinite(value) and abs(value) < _LARGEST_FLOAT32
    except (TypeError, ValueError, OverflowError):
        return False


def _describe_row(row: int, problems: list[Problem]) -> str:
    return f"row {row} (problem {problems[row].id})"


def _describe_error(error: Exception) -> str:
    # Frame 0 is the wrapper; frame 1, if the call got that far, is the user's line.
    frames = traceback.extract_tb(error.__traceback__)[1:2]
    return f"{type(error).__name__} ({error})" + "".join(f" at {f.filename}, line {f.lineno}" for f in frames)
