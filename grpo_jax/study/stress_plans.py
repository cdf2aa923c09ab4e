"""What a study's stress tests ask for, gathered. In an audit, a test that the data cannot support is left out.

A control or probe never is, since it was asked for by name.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from grpo_jax.runs.problem_sets import ProblemSet
from grpo_jax.runs.records import StressTestDesigns
from grpo_jax.runs.split_files import SplitRows
from grpo_jax.stress.planning import Draft, ExtraArm, ProgressReporter, StressPlan, UnsupportedTest
from grpo_jax.stress.registry import stress_tests


@dataclass(frozen=True, kw_only=True)
class StressPlans:
    """`by_test` holds each test's plan or draft, and `not_run` the reason for each that is left out."""

    may_leave_out: bool
    progress: ProgressReporter
    by_test: Mapping[str, StressPlan | Draft] = field(default_factory=dict)
    not_run: Mapping[str, str] = field(default_factory=dict)

    def with_test(self, name: str, plan: Callable[[], StressPlan | Draft]) -> "StressPlans":
        try:
            return replace(self, by_test={**self.by_test, name: plan()})
        except UnsupportedTest as reason:
            if not (self.may_leave_out and name in stress_tests()):
                raise
            self.progress.say(f"The {name} test is not run. {reason}", "yellow")
            others = {test: part for test, part in self.by_test.items() if test != name}
            return replace(self, by_test=others, not_run={**self.not_run, name: str(reason)})

    def finished(self) -> "StressPlans":
        plans = self
        for name, draft in self.drafts.items():
            plans = plans.with_test(name, draft.finish)
        return plans

    @property
    def drafts(self) -> dict[str, Draft]:
        return {name: part for name, part in self.by_test.items() if isinstance(part, Draft)}

    @property
    def arms(self) -> list[ExtraArm]:
        return [arm for part in self.by_test.values() for arm in part.arms]

    @property
    def sets(self) -> list[ProblemSet]:
        return [problem_set for part in self.by_test.values() for problem_set in part.sets]

    @property
    def designs(self) -> StressTestDesigns:
        by_test = dict.fromkeys(stress_tests()) | {name: plan.design for name, plan in self._plans.items()}
        return StressTestDesigns(by_test=by_test, not_run=dict(self.not_run))

    @property
    def files(self) -> dict[str, SplitRows]:
        """By their names in run_dir/splits."""
        return {f"{test}-{name}": rows for test, plan in self._plans.items() for name, rows in plan.files.items()}

    @property
    def _plans(self) -> dict[str, StressPlan]:
        return {name: part for name, part in self.by_test.items() if isinstance(part, StressPlan)}
