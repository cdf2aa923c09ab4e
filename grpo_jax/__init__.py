"""GRPO in JAX, and an audit of what it teaches. The names in `__all__` are the public API; all else may change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from grpo_jax.errors import InputError
    from grpo_jax.evaluation.opg import oracle_performance_gap
    from grpo_jax.sampling.policy import load_policy
    from grpo_jax.tasks.files import load_problems
    from grpo_jax.tasks.grading import grade
    from grpo_jax.tasks.problem import Problem

__all__ = ["InputError", "Problem", "grade", "load_policy", "load_problems", "oracle_performance_gap"]

# Imported on first use, so that grading and statistics never load JAX.
_MODULES = {
    "InputError": "errors",
    "Problem": "tasks.problem",
    "grade": "tasks.grading",
    "load_policy": "sampling.policy",
    "load_problems": "tasks.files",
    "oracle_performance_gap": "evaluation.opg",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
