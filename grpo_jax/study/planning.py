"""From settings to a plan and its jobs. A draft is quick and writes nothing, so bad input is refused early."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.data.splits import DataConfig, Splits
from grpo_jax.errors import InputError, require
from grpo_jax.grading.grader import GRADER_VERSION
from grpo_jax.runs.arm_dir import IDENTITY
from grpo_jax.runs.identity import SOURCE_HASH, identifying, training_fingerprint
from grpo_jax.runs.plan import Job, Plan, problem_rows
from grpo_jax.runs.records import COMPARE, CROSSFIT
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.sampling.rollouts import RngSeed
from grpo_jax.sources.loader import ModelLoader, is_local
from grpo_jax.sources.source import ArmSource, GenerationRequest
from grpo_jax.stats.copies import distinct
from grpo_jax.stress.interface import StressTest
from grpo_jax.stress.planning import PlanInputs, UnsupportedTest
from grpo_jax.stress.registry import read_designs
from grpo_jax.study import jobs
from grpo_jax.study.evaluator import Evaluator
from grpo_jax.study.methods import Method, methods_of
from grpo_jax.study.presets import flattened, preset_names, with_values
from grpo_jax.study.settings import EvaluateSettings, Settings
from grpo_jax.study.studies import plan_crossfit, plan_opg, pooled
from grpo_jax.study.task import UserInputs, resumed_splits
from grpo_jax.training import capacity, checks


class Planner:
    """Reads a study's problems, and plans its arms, its stress tests and its jobs."""

    def __init__(
        self, settings: Settings, task: UserInputs, loader: ModelLoader, evaluator: Evaluator, run: RunDir
    ) -> None:
        self._settings, self._loader, self._evaluator, self._run = settings, loader, evaluator, run
        self._given = settings.models if isinstance(settings, EvaluateSettings) else None
        self._has_train = settings.data.name != "files" or bool(settings.data.train)
        self._is_pooled = settings.study.name == CROSSFIT
        self._methods, self._usable = methods_of(settings), cache(self._find_usable)
        self._finished: dict[str, Plan] = {}
        self.splits, self.reader = resumed_splits(run, settings, partial(self._read, task))
        task.check(self.splits)
        task.check_prompts(self.splits, settings.prompt)

    def plan(self, *, draft: bool) -> Plan:
        """Returns the study's plan. In a `draft`, a test that needs a model, the judge or much time has stand-ins."""
        settings, splits = self._settings, self.splits
        plan = plan_crossfit(settings, splits.test) if self._is_pooled else plan_opg(settings)
        if self._given and not self._given.crossfit:
            plan = Plan()
        if settings.study.every_test or settings.splits_only:
            whole = {"train": splits.train, "test": splits.test}
            plan += Plan(files={name: problem_rows(problems) for name, problems in whole.items() if problems})
        for test in settings.study.every_test:
            part = self._finished.get(test.name) or self._plan_test(test, draft)
            if part.designs or part.not_run:
                self._finished[test.name] = part
            plan += part
        return plan

    def jobs(self, plan: Plan) -> list[Job]:
        settings = self._settings
        if isinstance(settings, EvaluateSettings):
            return jobs.base_job(settings) + jobs.external_jobs(plan, settings)
        for name in (arm.algorithm for arm in plan.arms if arm.algorithm):
            if name not in self._methods:
                self._methods[name] = Method(algorithm=name, overrides=self._control_overrides(name))
        trained = jobs.training_jobs(plan, settings, self._training_problems, self._methods, self._began)
        return jobs.base_job(settings) + trained

    def _began(self, arm: str, seed: int, problems: Sequence[Problem]) -> bool:
        folder = self._run.arm(arm, seed)
        stored = folder.read_identity().identity if (folder.path / IDENTITY).exists() and folder.has_work else {}
        return stored.get("training problems") == training_fingerprint(problems)

    def _read(self, task: UserInputs) -> Splits:
        settings, given = self._settings, self._given
        # With no training, the train split serves the designs that are drawn from it, and an OPG's leakage check.
        with_train = given is None or (self._has_train and bool(given.oracle or jobs.has_stress_models(given)))
        with_train = settings.study.pool != "test" if self._is_pooled else with_train
        splits = task.read(settings.data, self._evaluator.verifier.built_in, with_train=with_train)
        if not self._is_pooled:
            return splits
        # A problem that some algorithm cannot train on could never be seen, so it is not scored either.
        splits = pooled(splits, settings)
        pool = splits.test
        for name in settings.study.method_names if given is None or given.crossfit else ():
            pool = self._trainable(pool, "train", name, splits.notes)
        if left_out := len(splits.test) - len(pool):
            splits.notes.append(f"Those {left_out:,} problems are left out of the pool, and are not scored.")
        return replace(splits, test=pool)

    def _find_usable(self, method: str, split: str) -> list[Problem]:
        return self._trainable(getattr(self.splits, split), split, method, self.splits.notes)

    def _training_problems(self, method: str, split: str) -> list[Problem]:
        """Methods that are there to be compared all train on the problems that each of them can."""
        study = self._settings.study
        if method in study.method_names and (
            study.methods or study.name == COMPARE or set(study.algorithms) - {"grpo", "sft"}
        ):
            return self._shared(split)
        return self._usable(method, split)

    def _shared(self, split: str) -> list[Problem]:
        usable = [set(self._usable(name, split)) for name in self._settings.study.method_names]
        shared = [problem for problem in getattr(self.splits, split) if all(problem in each for each in usable)]
        require(shared or not any(usable), f"There is no {split} problem that every method can train on.")
        return shared

    def _trainable(self, problems: list[Problem], split: str, method: str, notes: list[str]) -> list[Problem]:
        settings, algorithm = self._methods[method].settings(self._settings), self._methods[method].algorithm
        if not (problems and settings.model.path and is_local(settings.model.path)):
            return problems  # Only a tokenizer can tell which are too long.
        model, verifier = self._loader.local(settings.model.path), self._evaluator.verifier
        return checks.trainable(
            problems, split, algorithm, model=model, verifier=verifier, settings=settings, notes=notes
        )

    def _control_overrides(self, algorithm: str) -> dict[str, Any]:
        """An SFT arm that is only there as a control learns bare answers, where worked solutions cannot be had."""
        settings, train = self._settings, self.splits.train
        if algorithm != "sft" or settings.sft.targets != "solutions":
            return {}
        if not checks.takes_solutions(settings.prompt):
            cause = "the prompt leaves no room for a worked solution"
        elif 2 * sum(bool(problem.solution.strip()) for problem in train) < len(train):
            cause = "most train problems have no worked solution"
        else:
            return {}
        self.splits.notes.append(f"The SFT control learns answers alone (sft.targets=answers), as {cause}.")
        return {"sft.targets": "answers"}

    @cached_property
    def _usable_by_all(self) -> list[Problem]:
        if self._given and not jobs.has_stress_models(self._given):
            return self.splits.train
        return self._shared("train")

    def _plan_test(self, test: StressTest, draft: bool) -> Plan:
        """Returns one test's plan. An audit goes on without a stress test that the data cannot support."""
        settings, splits, evaluator = self._settings, self.splits, self._evaluator
        inputs = PlanInputs(
            draft=draft,
            seeds=settings.seeds,
            data=settings.data,
            prompt=settings.prompt,
            controls=settings.study.controls,
            test_sets={name: _data_of(name, given) for name, given in (settings.study.test_sets or {}).items()},
            trains=self._given is None,
            train=splits.train,
            usable=self._usable_by_all,
            test=distinct(splits.test),
            base=_BaseSampler(settings=settings, loader=self._loader, evaluator=evaluator, run=self._run),
            verifier=evaluator.verifier,
            judge=settings.judge,
            run=self._run,
            stored_design=lambda: read_designs(self._run).by_test[test.name],
            progress=evaluator.display,
            notes=splits.notes,
        )
        try:
            if self._given:
                jobs.require_models_for(test, self._given, has_train=self._has_train)
            return test.plan(settings.of_test(test), inputs)
        except UnsupportedTest as reason:
            if settings.study.name != "audit" or test.kind != "study":
                raise
            evaluator.display.say(f"The {test.name} test is not run. {reason}", "yellow")
            return Plan(not_run={test.name: str(reason)})


def _data_of(name: str, given: str | Path | Mapping[str, Any]) -> DataConfig:
    """Reads an entry of study.test_sets: a benchmark's name, a file, or data settings."""
    if not isinstance(given, Mapping):
        given = {"name": given} if given in preset_names("data") else {"test": given}
    try:
        return with_values(Settings(), flattened({"data": {"name": "files", **given}})).data
    except InputError as error:
        raise InputError(f"In the test set {name}: {error}") from None


@dataclass(frozen=True, kw_only=True)
class _BaseSampler:
    """The untrained model, as a stress test samples it while planning. It holds the weights once it has used them."""

    settings: Settings
    loader: ModelLoader
    evaluator: Evaluator
    run: RunDir

    @property
    def max_new_tokens(self) -> int:
        return self.settings.sampling.max_new_tokens

    @property
    def temperature(self) -> float:
        return self.settings.sampling.temperature

    def sampling_keys(self, problems: Sequence[Problem], *more: object) -> list[object]:
        scoring, model = self.evaluator.describe(problems), self._source.identity()["model"]
        # The type of the products is not in the key, so that another machine plans as this one did.
        sampling = identifying("sampling", self.settings.sampling)
        return [
            [model.get("weights", model), scoring.problems, [scoring.prompt, grader, sampling, *more]]
            for grader in (scoring.grader, *self._as_earlier_releases_named(scoring.grader))
        ]

    def count_right(
        self, problems: Sequence[Problem], rng_seeds: Sequence[RngSeed], samples: int, advance: Callable[[int], None]
    ) -> list[int]:
        request = GenerationRequest(
            name="pass-rates",
            problems=problems,
            rng_seeds=rng_seeds,
            params=self.settings.sampling,
            samples=samples,
            verifier=self.evaluator.verifier,
        )
        return [round(sum(one.grade.correct for one in group)) for group in self._source.generate(request, advance)]

    @cached_property
    def _source(self) -> ArmSource:
        name = str(self.settings.model.path)
        if self.loader.hardware and is_local(name):
            capacity.check_fit(self.loader.files(name), self.loader.hardware, self.settings)
        return self.loader.open(name)

    def _as_earlier_releases_named(self, grader: str) -> list[str]:
        if grader == GRADER_VERSION:
            return [str(version) for version in range(1, int(grader))]
        stored = (SOURCE_HASH.search((arm.path / IDENTITY).read_text()) for arm in self.run.begun_arms())
        return [grader.replace(", columns", f"{found[0]}, columns") for found in stored if found][:1]
