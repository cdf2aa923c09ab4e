"""The one place that names the stress tests. Each is a package whose `TEST` is a `StressTest`."""

from importlib import import_module
from pathlib import Path

from grpo_jax.runs import store
from grpo_jax.runs.records import Designs
from grpo_jax.stress.interface import StressTest

# In the order in which an audit runs and reports them.
PACKAGES = [
    "grpo_jax.stress.difficulty",
    "grpo_jax.stress.distribution",
    "grpo_jax.stress.counterfactual",
]


def stress_tests() -> dict[str, StressTest]:
    tests = [import_module(package).TEST for package in PACKAGES]
    return {test.name: test for test in tests}


def read_designs(run_dir: Path) -> Designs:
    return store.read_designs(run_dir, {name: test.design for name, test in stress_tests().items()})
