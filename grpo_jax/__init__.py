"""GRPO in JAX, and an audit of what it teaches. The names in `__all__` are the public API; all else may change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from grpo_jax.api import Trainer, audit
    from grpo_jax.data.files import load_problems
    from grpo_jax.data.problem import Problem
    from grpo_jax.errors import InputError
    from grpo_jax.grading.grader import grade
    from grpo_jax.sampling.policy import load_policy
    from grpo_jax.stats.crossfit import cross_fitted_gap
    from grpo_jax.stats.from_scores import gap_verdict
    from grpo_jax.stats.methods import compare_methods
    from grpo_jax.stats.opg import oracle_performance_gap

__all__ = [
    "InputError",
    "Problem",
    "Trainer",
    "audit",
    "compare_methods",
    "cross_fitted_gap",
    "gap_verdict",
    "grade",
    "load_policy",
    "load_problems",
    "oracle_performance_gap",
]

# Imported on first use, so that grading and statistics never load JAX.
_MODULES = {
    "InputError": "errors",
    "Problem": "data.problem",
    "Trainer": "api",
    "audit": "api",
    "compare_methods": "stats.methods",
    "cross_fitted_gap": "stats.crossfit",
    "gap_verdict": "stats.from_scores",
    "grade": "grading.grader",
    "load_policy": "sampling.policy",
    "load_problems": "data.files",
    "oracle_performance_gap": "stats.opg",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
