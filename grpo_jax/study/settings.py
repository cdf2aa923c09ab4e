"""Everything that a run can be told. The defaults here are the commands' defaults."""

import json
import math
from dataclasses import asdict, dataclass, field, fields, make_dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, get_origin

from grpo_jax.data.splits import DataConfig
from grpo_jax.errors import require
from grpo_jax.grading.judge import JudgeConfig
from grpo_jax.grading.rewards import RewardConfig
from grpo_jax.grading.verifier import GradingConfig
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.runs.plan import Job
from grpo_jax.runs.records import COMPARE, CROSSFIT, require_plain_names
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.sources.remote import ServerConfig
from grpo_jax.stress.interface import GivenModels, StressTest
from grpo_jax.stress.registry import every_test, requested_tests, stress_tests
from grpo_jax.tools.toolbox import ToolsConfig
from grpo_jax.training.settings import TrainingSettings


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """`path` is a hub id or a folder. Where nothing is trained, it may also be NAME@URL or a file of predictions."""

    path: str | None = None


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig:
    """How arms are scored. `curve_points` counts the times that one is scored in training, the last step included."""

    samples: int = 1
    temperature: float = 0.0
    top_p: float = 1.0
    curve_points: int = 1

    def __post_init__(self) -> None:
        require(min(self.samples, self.curve_points) >= 1, "evaluation.samples and curve_points must be at least 1.")
        require(self.temperature >= 0, f"evaluation.temperature must be 0 or more, not {self.temperature}.")
        require(0 < self.top_p <= 1, f"evaluation.top_p must be above 0 and at most 1, not {self.top_p}.")
        require(
            self.samples == 1 or self.temperature > 0,
            "Greedy samples are all the same: evaluation.samples above 1 needs an evaluation.temperature above 0.",
        )


@dataclass(frozen=True, kw_only=True)
class StudyConfig:
    """Which arms are trained. `name` is single, compare, opg, crossfit, audit or a stress test.

    `methods` gives each method's changes to the settings by its name, and takes the place of `algorithms`, which lists
    presets. Each of `test_sets` is a file, a benchmark's name or a dict of data settings. crossfit divides `pool`.
    """

    name: str = "opg"
    algorithms: tuple[str, ...] = ("grpo",)
    methods: dict[str, dict[str, Any] | None] | None = None
    test_sets: dict[str, str | Path | dict[str, Any]] | None = None
    budget: Literal["epochs", "steps"] = "epochs"
    pool: Literal["test", "train", "both"] = "test"
    fractions: tuple[float, ...] = ()
    long_oracle: bool = False
    long_oracle_factor: float = 4.0
    long_oracle_kl_coef: float = 0.001
    controls: tuple[str, ...] = ()
    probes: tuple[str, ...] = ()
    allow_leakage: bool = False

    def __post_init__(self) -> None:
        names = ["single", COMPARE, "opg", CROSSFIT, *stress_tests(), "audit"]
        require(self.name in names, f"study.name={self.name} is not one of {', '.join(names)}.")
        require(0 < len(self.algorithms) == len(set(self.algorithms)), "study.algorithms must list each once.")
        require(all(0 < share <= 1 for share in self.fractions), "study.fractions must be above 0 and at most 1.")
        require(not self.long_oracle or self.has_oracle, "study.long_oracle needs study=opg or study=audit.")
        require(not self.fractions or self.has_standard, f"study={self.name} has no standard arm for study.fractions.")
        require(self.pool == "test" or self.name == CROSSFIT, "study.pool needs study=crossfit.")
        require(self.long_oracle_factor > 1, "study.long_oracle_factor must be above 1.")
        requested_tests(self.controls, self.probes)
        require_plain_names("study.methods", self.methods or ())
        require_plain_names("study.test_sets", self.test_sets or ())
        require(
            not self.controls or ((self.has_standard or self.name == CROSSFIT) and "grpo" in self.method_names),
            "study.controls are compared with GRPO's standard arm, which this study does not have.",
        )

    @property
    def method_names(self) -> tuple[str, ...]:
        return tuple(self.methods or self.algorithms)

    @property
    def has_standard(self) -> bool:
        alone = stress_tests().get(self.name)
        return alone.needs_standard if alone else self.name != CROSSFIT

    @property
    def has_oracle(self) -> bool:
        return self.name in ("opg", "audit")

    @property
    def has_verdict(self) -> bool:
        return self.has_oracle or self.name == CROSSFIT

    @property
    def stress_tests(self) -> list[StressTest]:
        return [test for name, test in stress_tests().items() if self.name in (name, "audit")]

    @property
    def every_test(self) -> list[StressTest]:
        """Its stress tests, controls, probes and further test sets."""
        further = [test for test in every_test().values() if test.kind == "test sets" and self.test_sets]
        return [*self.stress_tests, *requested_tests(self.controls, self.probes), *further]


@dataclass(frozen=True, kw_only=True)
class PlanConfig:
    """What a dry run assumes, as fractions. None takes the figure of the `pilot` run, or else a default.

    `price` is that of an hour on the whole machine. `reply_tokens` is a reply's mean length, or else half the most.
    """

    pilot: str | None = None
    base: float | None = None
    trained: float | None = None
    gap: float | None = None
    seed_sd: float | None = None
    disagreement: float | None = None
    price: float | None = None
    reply_tokens: int | None = None

    def __post_init__(self) -> None:
        for key in ("base", "trained", "gap", "seed_sd", "disagreement"):
            value = getattr(self, key)
            require(value is None or 0 <= value <= 1, f"plan.{key} is a fraction from 0 to 1, not {value}.")
        require(self.reply_tokens is None or self.reply_tokens > 0, "plan.reply_tokens must be above 0.")
        require(self.trained != 0, "plan.trained must be above 0.")
        require(self.price is None or 0 < self.price < math.inf, f"plan.price must be above 0, not {self.price}.")


@dataclass(frozen=True, kw_only=True)
class OnlyConfig:
    """The part of a study that this launch runs. `job` counts from 0 through what `arms` and `seeds` leave."""

    arms: tuple[str, ...] = ()
    seeds: tuple[int, ...] = ()
    job: int | None = None


@dataclass(frozen=True, kw_only=True)
class Settings(TrainingSettings):
    """Everything that decides a study. `parallel` is how many jobs run at once, and None leaves that to the machine."""

    dry_run: bool = False
    splits_only: bool = False
    seeds: tuple[int, ...] = (0,)
    parallel: int | None = None
    only: OnlyConfig = field(default_factory=OnlyConfig)
    plan: PlanConfig = field(default_factory=PlanConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=lambda: DataConfig(name="arithmetic"))
    reward: RewardConfig = field(default_factory=RewardConfig)
    grading: GradingConfig = field(default_factory=GradingConfig)
    tools: ToolsConfig = field(default_factory=ToolsConfig)
    study: StudyConfig = field(default_factory=StudyConfig)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    judge: JudgeConfig = field(default_factory=JudgeConfig)
    server: ServerConfig = field(default_factory=ServerConfig)
    report: ReportConfig = field(default_factory=ReportConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.parallel is None or self.parallel >= 1, f"parallel must be at least 1, not {self.parallel}.")
        require(
            (self.parallel or 1) == 1 or self.hardware.hosts == 1,
            "parallel shares the devices of one host. With several, launch each only.job apart.",
        )
        require(0 < len(self.seeds) == len(set(self.seeds)), "seeds must list one or more seeds, each once.")
        require(all(0 <= seed < 2**32 for seed in self.seeds), "seeds must lie between 0 and 2^32 - 1.")

    @property
    def model_names(self) -> list[str]:
        return [self.model.path] if self.model.path else []

    def as_stored(self) -> dict[str, Any]:
        """Returns the settings as a run stores them, without those that only say which process does the work."""
        config = asdict(self)
        config["study"] = json.loads(json.dumps(config["study"], default=str))
        del config["only"], config["parallel"]
        for key in ("hosts", "host", "coordinator"):
            del config["hardware"][key]
        return config

    @property
    def runs_arms(self) -> bool:
        return not (self.dry_run or self.splits_only)

    def of_job(self, job: Job) -> Self:
        return self.overridden(job.training.overrides) if job.training else self

    def of_test(self, test: StressTest) -> Any:
        """Returns a stress test's own group, which only `with_stress_tests` makes room for."""
        return getattr(self, test.name, None) or test.settings()

    @property
    def scoring_params(self) -> SamplingParams:
        return SamplingParams(
            max_new_tokens=self.sampling.max_new_tokens,
            temperature=self.evaluation.temperature,
            top_p=self.evaluation.top_p,
            stop=self.sampling.stop,
        )


@dataclass(frozen=True, kw_only=True)
class ExternalModels:
    """Models trained elsewhere, one for each seed. `crossfit` has two, of half a and of half b.

    `methods` has, by the name of each method to compare, its models.
    """

    standard: tuple[str, ...] = ()
    oracle: tuple[str, ...] = ()
    crossfit: tuple[str, ...] = ()
    methods: dict[str, tuple[str, ...]] | None = None

    def __post_init__(self) -> None:
        require_plain_names("models.methods", self.methods or ())
        require(all((self.methods or {}).values()), "models.methods has a method with no model.")

    def given(self, wanted: GivenModels) -> tuple[Any, ...]:
        """Returns those of a stress test, which only `with_stress_tests` makes room for."""
        return getattr(self, wanted.key, ())


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(Settings):
    """The evaluate command's settings. It accepts a study's, so a preset scores a model just as it scores its arms."""

    models: ExternalModels = field(default_factory=ExternalModels)

    @property
    def model_names(self) -> list[str]:
        by_key = (vars(self.models) | {"methods": (self.models.methods or {}).values()}).values()
        groups = (self.model.path or (), *(group for groups in by_key for group in groups))
        return [path for group in groups for path in ([group] if isinstance(group, str) else group)]


AnySettings = TypeVar("AnySettings", bound=Settings)


def with_stress_tests(kind: type[AnySettings]) -> type[AnySettings]:
    """The dataclass to read a user's settings into: `kind` with each stress test's group and its keys of `models`."""
    groups = [(name, test.settings) for name, test in every_test().items() if fields(test.settings)]
    if issubclass(kind, EvaluateSettings):
        by_seed, by_level = tuple[str, ...], tuple[tuple[str, ...] | str, ...]
        wanted = (one for test in every_test().values() for one in test.given_models)
        keys = tuple((one.key, by_level if one.by_level else by_seed) for one in wanted)
        groups.append(("models", _extended(ExternalModels, keys)))
    return _extended(kind, tuple(groups))  # type: ignore[arg-type]


@cache
def _extended(kind: type, added: tuple[tuple[str, Any], ...]) -> Any:
    """Returns a subclass with more fields, each empty by default."""
    more = [(name, type_, field(default_factory=get_origin(type_) or type_)) for name, type_ in added]
    # A class that is made at run time has no name to be pickled by, so its instances are pickled as plain values.
    namespace = {"__reduce__": lambda self: (_unpickled, (kind, vars(self)))}
    return make_dataclass(kind.__name__, more, bases=(kind,), namespace=namespace, frozen=True, kw_only=True)


def _unpickled(kind: Any, values: dict[str, Any]) -> Any:
    if kind is ExternalModels:
        return type(with_stress_tests(EvaluateSettings)().models)(**values)
    return with_stress_tests(kind)(**values)
