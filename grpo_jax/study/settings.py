"""Everything that a run can be told. The defaults here are the commands' defaults."""

import math
from dataclasses import dataclass, field, make_dataclass
from functools import cache
from typing import Any, Literal, TypeVar

from grpo_jax.data.prompts import PromptConfig
from grpo_jax.data.splits import DataConfig
from grpo_jax.errors import require
from grpo_jax.grading.custom_grader import GradingConfig
from grpo_jax.grading.judge.client import JudgeConfig
from grpo_jax.grading.rewards import RewardConfig
from grpo_jax.models.lora import LoraConfig
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.runs.records import CROSSFIT
from grpo_jax.runtime import storage
from grpo_jax.runtime.hardware import HardwareConfig
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.stress.interface import GivenModels, StressTest
from grpo_jax.stress.registry import asked_for, every_test, stress_tests
from grpo_jax.training.checkpoints import CheckpointConfig
from grpo_jax.training.grpo import AlgoConfig
from grpo_jax.training.learner import TrainConfig
from grpo_jax.training.logs import LogConfig
from grpo_jax.training.sft import SFTConfig
from grpo_jax.training.tracking import WandbConfig


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    path: str | None = None


@dataclass(frozen=True, kw_only=True)
class SamplingConfig(SamplingParams):
    """Training rollouts. A training problem with a longer prompt is left out and named; a test problem never is."""

    max_prompt_tokens: int = 1024

    @property
    def prompt_room(self) -> int:
        return self.max_prompt_tokens


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig:
    """`curve_points` counts the times that an arm is scored in training, the last step included."""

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
    """`name` is single, opg, crossfit, audit or that of a stress test. `pool` is what crossfit divides."""

    name: str = "opg"
    algorithms: tuple[Literal["grpo", "sft"], ...] = ("grpo",)
    budget: Literal["epochs", "steps"] = "epochs"
    pool: Literal["test", "train", "both"] = "test"
    fractions: tuple[float, ...] = ()
    long_oracle: bool = False
    long_oracle_factor: float = 4.0
    long_oracle_kl_coef: float = 0.001
    controls: tuple[str, ...] = ()
    probes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        names = ["single", "opg", CROSSFIT, *stress_tests(), "audit"]
        require(self.name in names, f"study.name={self.name} is not one of {', '.join(names)}.")
        require(0 < len(self.algorithms) == len(set(self.algorithms)), "study.algorithms must list each once.")
        require(all(0 < share <= 1 for share in self.fractions), "study.fractions must be above 0 and at most 1.")
        require(not self.long_oracle or self.has_oracle, "study.long_oracle needs study=opg or study=audit.")
        require(not self.fractions or self.has_standard, f"study={self.name} has no standard arm for study.fractions.")
        require(self.pool == "test" or self.name == CROSSFIT, "study.pool needs study=crossfit.")
        require(self.long_oracle_factor > 1, "study.long_oracle_factor must be above 1.")
        asked_for(self.controls, self.probes)
        require(
            not self.controls or ((self.has_standard or self.name == CROSSFIT) and "grpo" in self.algorithms),
            "study.controls are compared with GRPO's standard arm, which this study does not have.",
        )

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
        """With the controls and probes."""
        return [*self.stress_tests, *asked_for(self.controls, self.probes)]


@dataclass(frozen=True, kw_only=True)
class PlanConfig:
    """What a dry run assumes, as fractions. None takes the figure of the `pilot` run, or else a default.

    `price` is that of an hour on the whole machine.
    """

    pilot: str | None = None
    base: float | None = None
    trained: float | None = None
    gap: float | None = None
    seed_sd: float | None = None
    disagreement: float | None = None
    price: float | None = None

    def __post_init__(self) -> None:
        for key in ("base", "trained", "gap", "seed_sd", "disagreement"):
            value = getattr(self, key)
            require(value is None or 0 <= value <= 1, f"plan.{key} is a fraction from 0 to 1, not {value}.")
        require(self.trained != 0, "plan.trained must be above 0.")
        require(self.price is None or 0 < self.price < math.inf, f"plan.price must be above 0, not {self.price}.")


@dataclass(frozen=True, kw_only=True)
class OnlyConfig:
    """The part of a study that this launch runs. `job` counts from 0 through what `arms` and `seeds` leave."""

    arms: tuple[str, ...] = ()
    seeds: tuple[int, ...] = ()
    job: int | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    run_dir: str = "runs/default"
    dry_run: bool = False
    splits_only: bool = False
    stop_early: bool = True
    seeds: tuple[int, ...] = (0,)
    only: OnlyConfig = field(default_factory=OnlyConfig)
    plan: PlanConfig = field(default_factory=PlanConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=lambda: DataConfig(name="arithmetic"))
    prompt: PromptConfig = field(default_factory=PromptConfig)
    reward: RewardConfig = field(default_factory=RewardConfig)
    grading: GradingConfig = field(default_factory=GradingConfig)
    study: StudyConfig = field(default_factory=StudyConfig)
    judge: JudgeConfig = field(default_factory=JudgeConfig)
    algo: AlgoConfig = field(default_factory=AlgoConfig)
    sft: SFTConfig = field(default_factory=SFTConfig)
    lora: LoraConfig = field(default_factory=LoraConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    hardware: HardwareConfig = field(default_factory=HardwareConfig)
    log: LogConfig = field(default_factory=LogConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    report: ReportConfig = field(default_factory=ReportConfig)

    def __post_init__(self) -> None:
        require(0 < len(self.seeds) == len(set(self.seeds)), "seeds must list one or more seeds, each once.")
        require(all(0 <= seed < 2**32 for seed in self.seeds), "seeds must lie between 0 and 2^32 - 1.")
        require(
            "://" not in self.run_dir or self.run_dir.startswith(storage.BUCKETS),
            "run_dir must be a folder or a gs:// bucket, not a URL of another kind.",
        )

    @property
    def longest(self) -> int:
        """The most tokens in a sampled sequence that is trained on."""
        return self.sampling.max_prompt_tokens + self.sampling.max_new_tokens

    @property
    def runs_arms(self) -> bool:
        return not (self.dry_run or self.splits_only)

    def of_test(self, test: StressTest) -> Any:
        """A stress test's own group, which only `with_stress_tests` makes room for."""
        return getattr(self, test.name, None) or test.settings()

    @property
    def scoring_decoding(self) -> SamplingParams:
        return SamplingParams(
            max_new_tokens=self.sampling.max_new_tokens,
            temperature=self.evaluation.temperature,
            top_p=self.evaluation.top_p,
            stop=self.sampling.stop,
        )


@dataclass(frozen=True, kw_only=True)
class ExternalModels:
    """Models trained elsewhere, one for each seed."""

    standard: tuple[str, ...] = ()
    oracle: tuple[str, ...] = ()

    def given(self, wanted: GivenModels) -> tuple[Any, ...]:
        """Those of a stress test, which only `with_stress_tests` makes room for."""
        return getattr(self, wanted.key, ())


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(Settings):
    """A study's own settings are accepted, so that a preset scores a model just as it scores its arms."""

    models: ExternalModels = field(default_factory=ExternalModels)

    @property
    def model_paths(self) -> list[str]:
        groups = (self.model.path or (), *(group for groups in vars(self.models).values() for group in groups))
        return [path for group in groups for path in ([group] if isinstance(group, str) else group)]


AnySettings = TypeVar("AnySettings", bound=Settings)


def with_stress_tests(kind: type[AnySettings]) -> type[AnySettings]:
    """The dataclass to read a user's settings into: `kind` with each stress test's group and its keys of `models`."""
    groups = [(name, test.settings) for name, test in every_test().items()]
    if issubclass(kind, EvaluateSettings):
        given = tuple(wanted for test in every_test().values() for wanted in test.given_models)
        groups.append(("models", _models_with(given)))
    return _with_groups(kind, tuple(groups))  # type: ignore[arg-type]


@cache
def _with_groups(kind: type, groups: tuple[tuple[str, type], ...]) -> Any:
    fields = [(name, group, field(default_factory=group)) for name, group in groups]
    return make_dataclass(kind.__name__, fields, bases=(kind,), frozen=True, kw_only=True)


@cache
def _models_with(given: tuple[GivenModels, ...]) -> type:
    by_seed, by_level = tuple[str, ...], tuple[tuple[str, ...] | str, ...]
    fields = [(wanted.key, by_level if wanted.by_level else by_seed, ()) for wanted in given]
    return make_dataclass("ExternalModels", fields, bases=(ExternalModels,), frozen=True, kw_only=True)
