"""The stress tests of one study: first outlined, which is quick and writes nothing, and then planned."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from grpo_jax.runs.designs import Designs
from grpo_jax.runs.split_files import Rows
from grpo_jax.stress.counterfactual import plan as counterfactual
from grpo_jax.stress.counterfactual.pair import Pair
from grpo_jax.stress.difficulty import plan as difficulty
from grpo_jax.stress.distribution import plan as distribution
from grpo_jax.stress.planning import Outline, Planned, Planning, Unsupported, require_support
from grpo_jax.stress.settings import StressTest
from grpo_jax.study.plan import Subset

PLANNERS = {"difficulty": difficulty, "distribution": distribution, "counterfactual": counterfactual}


@dataclass(frozen=True, kw_only=True)
class Outlines:
    tests: dict[StressTest, Outline] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)

    @property
    def subsets(self) -> list[Subset]:
        return [subset for outline in self.tests.values() for subset in outline.subsets]

    @property
    def pairs(self) -> int:
        return sum(outline.pairs for outline in self.tests.values())


@dataclass(frozen=True, kw_only=True)
class Suite:
    """`subsets` and `files` are by the name of their file in run_dir/splits."""

    designs: Designs
    subsets: dict[str, Subset]
    files: dict[str, Rows]

    @property
    def pairs(self) -> Sequence[Pair]:
        return self.designs.counterfactual.pairs if self.designs.counterfactual else ()


def outline_suite(planning: Planning, lacking: dict[StressTest, str]) -> Outlines:
    """`lacking` gives the reason for each test that is already known to be beyond this run."""
    outlines = Outlines()
    for test in planning.settings.study.stress_tests:
        with _optional_in_audit(test, planning, outlines.not_run):
            require_support(test not in lacking, lacking.get(test, ""))
            outlines.tests[test] = PLANNERS[test].outline(planning)
    return outlines


def plan_suite(planning: Planning, outlines: Outlines) -> Suite:
    plans: dict[str, Planned] = {}
    not_run = dict(outlines.not_run)
    for test in outlines.tests:
        with _optional_in_audit(test, planning, not_run):
            plans[test] = PLANNERS[test].plan(planning)
    return Suite(
        designs=Designs(**{test: plan.design for test, plan in plans.items()}, not_run=not_run),
        subsets={f"{test}-{subset.name}": subset for test, plan in plans.items() for subset in plan.subsets},
        files={f"{test}-{name}": rows for test, plan in plans.items() for name, rows in plan.files.items()},
    )


@contextmanager
def _optional_in_audit(test: StressTest, planning: Planning, not_run: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except Unsupported as reason:
        if planning.settings.study.name != "audit":
            raise
        not_run[test] = str(reason)
        planning.workspace.display.say(f"The {test} test is not run. {reason}", "yellow")
