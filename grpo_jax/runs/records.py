"""The values that a run stores. Every statistic is a function of them."""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from grpo_jax.errors import require

FORMAT_VERSION = 1

# The algorithm of an arm that was trained elsewhere.
EXTERNAL = "external"
COMPARE = "compare"

# The cross-fitted study, and the role of its arms. Each seed divides the problems anew, and has an arm for each half.
CROSSFIT = "crossfit"
HALVES = ("a", "b")

# The study of a Trainer's run, whose one arm is trained and never scored.
TRAIN_ONLY = "train"

# In an imported problem's columns, the id of the problem that it is a further copy of.
COPY_OF = "copy_of"

OPG_ROLES = ("standard", "oracle", "long-oracle")
# An arm in any other role belongs to a stress test.
OWN_ROLES = ("base", *OPG_ROLES, CROSSFIT)


@dataclass(frozen=True, kw_only=True)
class Record:
    """One graded response, keyed by (set, step, id, sample).

    `recited` says whether it gave the answer to a better-known problem, where its set lists one. `correct` lies
    between 0 and 1 for partial credit. With tools, `response` is the last reply and `messages` the whole conversation.
    """

    set: str
    step: int
    id: str
    sample: int
    response: str
    gold: str
    correct: bool | float
    lenient: bool | None = None
    cut_off: bool | None = None
    timed_out: bool = False
    tokens: int | None = None
    recited: bool | None = None
    messages: list[dict[str, Any]] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        require(0 <= self.correct <= 1, f"correct is {self.correct}, and must be from 0 to 1")


@dataclass(frozen=True, kw_only=True)
class ScoringSetup:
    """The problems, prompt, decoding and grader behind some records. Arms are compared only where all are equal."""

    problems: str
    problem_count: int
    samples: int
    prompt: dict[str, Any]
    decoding: dict[str, Any]
    grader: str


@dataclass(frozen=True, kw_only=True)
class TrainingStats:
    """How much an arm was trained. `learning_rates` holds the rate of the last update before each scored step.

    Of a model trained elsewhere, what the user did not say is None, and unknown rates leave `learning_rates` empty.
    """

    problems: int | None
    steps: int
    updates: int | None
    tokens: int | None
    seconds: float | None
    peak_learning_rate: float | None
    learning_rates: dict[int, float]


@dataclass(frozen=True, kw_only=True)
class ArmResult:
    """The records of one finished seed of an arm. `curve` holds those from before the last step."""

    scoring: ScoringSetup
    effort: TrainingStats | None
    predictions: list[Record]
    curve: list[Record] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ResultSummary:
    """The contents of result.json, which are enough to tell whether the records beside it are whole."""

    scoring: ScoringSetup
    effort: TrainingStats | None
    curve_steps: list[int]


@dataclass(frozen=True, kw_only=True)
class ArmTiming:
    """How long an arm took in one launch, from loading its model to its last record."""

    seconds: float
    scoring_seconds: float
    responses: int


@dataclass(frozen=True, kw_only=True)
class ArmEntry:
    """An arm as the manifest lists it. `algorithm` is its method's name, and None for the base model.

    `fraction` is its share of its split. `level` tells apart the arms of a role that has one for each level.
    """

    name: str
    algorithm: str | None
    role: str
    seeds: tuple[int, ...]
    fraction: float = 1.0
    level: int | None = None

    @property
    def is_trained_here(self) -> bool:
        return self.algorithm is not None and not self.algorithm.startswith(EXTERNAL)


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """A run's table of contents, stored as run.json.

    `notes` are things a reader should know, such as rows that were left out. `steps` are those planned for each
    trained arm, and checkpoints at multiples of any of `kept_every` stay. `reader` is the version of the code that
    read the problems, and `columns` the map that it read them by. `methods` has each method's changes to `config`.
    """

    study: str
    model: str
    benchmark: str
    arms: tuple[ArmEntry, ...]
    command: tuple[str, ...]
    config: dict[str, Any]
    notes: tuple[str, ...] = ()
    steps: dict[str, int] = field(default_factory=dict)
    kept_every: tuple[int, ...] = ()
    reader: int = 0
    columns: dict[str, Any] = field(default_factory=dict)
    methods: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def method_names(self) -> list[str]:
        """The arms' algorithms, without one that is only there as a stress test's control."""
        own = self.methods or self.config.get("study", {}).get("algorithms", ())
        listed = (entry for entry in self.arms if entry.algorithm in own or not entry.is_trained_here)
        return list(dict.fromkeys(entry.algorithm for entry in listed if entry.algorithm))


@dataclass(frozen=True, kw_only=True)
class StressTestDesigns:
    """What each stress test was planned with, by its name. With the records, that is all its analysis needs.

    A test with no design has None, and `not_run` gives the reason where the data could not support it.
    """

    by_test: dict[str, Any]
    not_run: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class DisplayNames:
    """What a run's benchmark, model and arms are called in a paper. None, or an empty name, keeps the run's own."""

    benchmark: str | None = None
    model: str | None = None
    method: str | None = None
    base: str | None = None
    standard: str | None = None
    oracle: str | None = None

    def changed(self, changes: "DisplayNames") -> "DisplayNames":
        return replace(self, **{key: name for key, name in asdict(changes).items() if name is not None})


def require_plain_names(key: str, names: Collection[str]) -> None:
    """Refuses names that could not each be a folder of its own, on any file system."""
    for name in names:
        require(
            re.fullmatch(r"\w([\w .+-]{0,58}[\w+])?", name) and not name.startswith(EXTERNAL),
            f"{key} has the name {name!r:.80}. Use up to 60 letters, digits, spaces and _ . + -, and do not begin "
            f"with {EXTERNAL}.",
        )
    require(len({name.casefold() for name in names}) == len(names), f"{key} has names that differ only in case.")


def half_name(algorithm: str, half: str) -> str:
    return f"{algorithm}-half-{half}"


def require_same_scoring(scoring: ScoringSetup, path: Path, reference: ScoringSetup, reference_path: Path) -> None:
    expected = asdict(reference)
    for name, value in asdict(scoring).items():
        require(
            value == expected[name],
            f"{path} cannot be compared with {reference_path}: they differ in {name.replace('_', ' ')} "
            f"({value!r} against {expected[name]!r}). Score both in the same way.",
        )
