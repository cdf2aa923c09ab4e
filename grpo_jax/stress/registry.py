"""The one place that names the stress tests, controls and probes. Each is a package whose `TEST` is a `StressTest`."""

from collections.abc import Sequence
from importlib import import_module

from grpo_jax.errors import require
from grpo_jax.runs.records import StressTestDesigns
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.stress.interface import StressTest

# In the order in which a study runs and reports them.
PACKAGES = [
    "grpo_jax.stress.controls",
    "grpo_jax.stress.difficulty",
    "grpo_jax.stress.distribution",
    "grpo_jax.stress.counterfactual",
    "grpo_jax.stress.contamination",
    "grpo_jax.stress.variants",
    "grpo_jax.stress.pass_at_k",
    "grpo_jax.stress.test_sets",
]


def every_test() -> dict[str, StressTest]:
    tests = [import_module(package).TEST for package in PACKAGES]
    return {test.name: test for test in tests}


def stress_tests() -> dict[str, StressTest]:
    """Returns the tests that are a study of their own, and a part of an audit."""
    return {name: test for name, test in every_test().items() if test.kind == "study"}


def requested_tests(controls: Sequence[str], probes: Sequence[str]) -> list[StressTest]:
    """Returns the tests that study.controls and study.probes list."""
    tests = every_test().values()
    by_role = {given.role: test for test in tests if test.kind == "control" for given in test.given_models}
    by_name = {test.name: test for test in tests if test.kind == "probe"}
    for key, listed, known in (("controls", controls, by_role), ("probes", probes, by_name)):
        require(
            set(listed) <= set(known) and len(set(listed)) == len(listed),
            f"study.{key}={list(listed)} may list {', '.join(known)}, each once.",
        )
    names = {*probes, *(by_role[role].name for role in controls)}
    return [test for test in tests if test.name in names]


def read_designs(run: RunDir) -> StressTestDesigns:
    return run.read_designs({name: test.design for name, test in every_test().items()})
