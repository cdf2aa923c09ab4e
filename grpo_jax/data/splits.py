"""Loads the train and test problems of a run, from any source."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from grpo_jax.data.answer_forms import FORMS
from grpo_jax.data.arithmetic import DEFAULT_LEVELS, LEVELS, generate_arithmetic
from grpo_jax.data.bad_rows import name_rows
from grpo_jax.data.benchmarks import gsm8k_as_written, read_benchmark
from grpo_jax.data.calculator import calculator_steps
from grpo_jax.data.deepscaler import split_deepscaler
from grpo_jax.data.draws import draw
from grpo_jax.data.files import ColumnNames, ColumnReport, FileLayout, Source, read_problems
from grpo_jax.data.options import FirstIndex
from grpo_jax.data.problem import AnswerGrader, Numbered, Problem
from grpo_jax.data.prompts import AnswerFormat
from grpo_jax.data.tables import MAX_ROWS
from grpo_jax.data.word_tasks import generate_memorisation, generate_rule
from grpo_jax.errors import require

_LAYOUT_KEYS = ("columns", "test_columns", "row_function", "first_index", "decimal_comma", "encoding", "skip_bad_rows")
_KEYS_READ = {
    "arithmetic": ("levels",),
    "memorisation": (),
    "rule": (),
    "files": ("train", "test", "levels", *_LAYOUT_KEYS),
    "math": ("path", "levels"),
    "math500": ("path", "levels"),
    "gsm8k": ("path",),
    "gsm8k_steps": ("path",),
    "headqa": ("path",),
    "deepscaler": ("path",),
}
# What data.train and data.test say where Python gave the rows.
IN_MEMORY = {"train": "the train data", "test": "the test data"}
_GENERATED_SIZES = {"arithmetic": (512, 128), "memorisation": (12, 12), "rule": (192, 192)}
_NEEDS_PICTURE = re.compile(r"linked to (the )?image", re.I)
_MATH_LEVELS = (1, 2, 3, 4, 5)


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    """Where a run's problems come from, how files are read, and which problems are kept."""

    name: str
    path: str | None = None
    train: str | None = None
    test: str | None = None
    train_size: int | None = None
    test_size: int | None = None
    levels: tuple[int, ...] | None = None
    leak: float = 0.0
    seed: int = 0
    columns: ColumnNames = field(default_factory=ColumnNames)
    test_columns: ColumnNames = field(default_factory=ColumnNames)
    row_function: str | None = None
    first_index: FirstIndex = None
    decimal_comma: bool | None = None
    encoding: str | None = None
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        require(self.name in _KEYS_READ, f"data.name={self.name} is not one of {', '.join(_KEYS_READ)}.")
        for key in ("path", "train", "test", "levels", *_LAYOUT_KEYS):
            readers = [name for name, keys in _KEYS_READ.items() if key in keys]
            require(
                not self._is_set(key) or self.name in readers,
                f"data={self.name} does not read data.{key}. Remove it, or choose data={' or '.join(readers)}.",
            )
        for key in ("train_size", "test_size"):
            size = getattr(self, key)
            require(size is None or 1 <= size <= MAX_ROWS, f"data.{key} must be from 1 to {MAX_ROWS:,}, not {size}.")
        require(0 <= self.leak <= 1, f"data.leak is a share of the test problems, from 0 to 1, not {self.leak}.")
        if self.name == "files" and not self.train:
            require(self.train_size is None and not self.leak, "data.train_size and data.leak need data.train=FILE.")
        if self.levels is not None:
            require(0 < len(self.levels) == len(set(self.levels)), "data.levels must list levels, each once.")
            known = LEVELS if self.name == "arithmetic" else _MATH_LEVELS
            require(
                self.name == "files" or set(self.levels) <= set(known),
                f"data={self.name} has levels {known[0]} to {known[-1]}, not {list(self.levels)}.",
            )

    def layout(self, split: str) -> FileLayout:
        """Returns how to read a split's file. Once any `test_columns` is set, they replace all `columns` there."""
        columns = self.test_columns if split == "test" and self._is_set("test_columns") else self.columns
        return FileLayout(
            columns=columns,
            row_function=self.row_function,
            first_index=self.first_index,
            decimal_comma=self.decimal_comma,
            encoding=self.encoding,
            skip_bad_rows=self.skip_bad_rows,
        )

    def _is_set(self, key: str) -> bool:
        value = getattr(self, key)
        return value is not None and value is not False and value != ColumnNames()


@dataclass(frozen=True)
class Splits:
    """A run's train and test problems, with `notes` that tell the user what was left out or changed.

    `whole_prompts` says that rows had a prompt column. `readings` say, by split, how the user's own rows were read.
    """

    train: list[Problem]
    test: list[Problem]
    notes: list[str]
    whole_prompts: bool = False
    readings: Mapping[str, ColumnReport] = field(default_factory=dict)

    @property
    def columns(self) -> dict[str, dict[str, list[str]]]:
        """The column map of each split that came from the user's rows: {"train": {"question": ["problem"], …}}."""
        return {split: reading.used for split, reading in self.readings.items() if reading.used}


def load_splits(
    config: DataConfig,
    grader: AnswerGrader | None,
    *,
    with_train: bool = True,
    with_test: bool = True,
    needs_answers: bool = True,
    given: Mapping[str, Source] | None = None,
    answer_format: AnswerFormat = "boxed",
    for_environment: bool = False,
) -> Splits:
    """Loads the splits. `given` has, by split, rows in memory that take the place of the user's file.

    A gold answer that the grader cannot grade in `answer_format` is left out of a benchmark, and a bad row in a file.
    """
    notes: list[str] = []
    prompts, readings = [], {}
    ungradable = partial(ungradable_rows, grader=grader, answer_format=answer_format)

    @cache
    def deepscaler() -> dict[str, Numbered]:
        rows = read_benchmark("deepscaler", "train", config.path)
        return split_deepscaler(rows, grader, config.seed, notes)

    def load(split: str) -> list[Problem]:
        if config.name != "files":
            source = f"{config.name} {split}"
            rows = deepscaler()[split] if config.name == "deepscaler" else _benchmark_rows(config, split, notes)
            if bad := ungradable(rows):
                notes.append(f"{source}: left out {name_rows(bad)}, whose gold answer is empty or cannot be graded.")
            return _chosen(_without(rows, bad), source, split, config)
        name = getattr(config, split)
        table = read_problems(
            (given or {}).get(split, name),
            name=name,
            needs_answers=needs_answers,
            layout=dataclasses.replace(config.layout(split), for_environment=for_environment),
            split=split,
            ungradable=ungradable,
        )
        prompts.append(table.whole_prompts)
        readings[split] = table.reading
        notes.extend(table.notes)
        return _chosen(table.rows, name, split, config)

    if config.name in _GENERATED_SIZES:
        train, test = _generate(config, with_train)
    else:
        require(
            config.name != "files" or config.test or not (with_test or config.leak),
            "data=files needs data.test=FILE, and data.train=FILE to train.",
        )
        require(
            config.name != "files" or config.train or not with_train,
            "Training on data=files needs data.train=FILE as well as data.test=FILE.",
        )
        train = load("train") if with_train else []
        test = load("test") if with_test or config.leak else []
    if with_train and config.leak:
        train = _leak(train, test, config, notes)
    return Splits(train, test, notes, whole_prompts=any(prompts), readings=readings)


def _generate(config: DataConfig, with_train: bool) -> tuple[list[Problem], list[Problem]]:
    default_train, default_test = _GENERATED_SIZES[config.name]
    train_size, test_size = (config.train_size or default_train) if with_train else 0, config.test_size or default_test
    if config.name == "memorisation":
        return generate_memorisation(train_size=train_size, test_size=test_size, seed=config.seed)
    if config.name == "rule":
        return generate_rule(train_size=train_size, test_size=test_size, seed=config.seed)
    levels = config.levels or DEFAULT_LEVELS
    return generate_arithmetic(train_size=train_size, test_size=test_size, levels=levels, seed=config.seed)


def _chosen(rows: Numbered, source: str, split: str, config: DataConfig) -> list[Problem]:
    if config.levels:
        rows = [(number, problem) for number, problem in rows if problem.level in config.levels]
        require(rows, f"{source} has no problems at data.levels={list(config.levels)}. Change or remove that key.")
    require(rows, f"{source} has no usable problems.")
    size = getattr(config, f"{split}_size") or len(rows)
    require(size <= len(rows), f"data.{split}_size={size}, but {source} has only {len(rows):,} problems. Lower it.")
    return [rows[index][1] for index in draw(size, len(rows), f"{split} {config.seed}")]


def _benchmark_rows(config: DataConfig, split: str, notes: list[str]) -> Numbered:
    if config.name == "gsm8k_steps":
        return _step_rows(config, split)
    rows = read_benchmark("math" if (config.name, split) == ("math500", "train") else config.name, split, config.path)
    if config.name == "headqa" and (pictures := [n for n, problem in rows if _NEEDS_PICTURE.search(problem.question)]):
        notes.append(f"headqa {split}: left out {len(pictures)} questions that need a picture.")
        return _without(rows, pictures)
    return rows


def _step_rows(config: DataConfig, split: str) -> Numbered:
    """Returns a seeded half of the steps of GSM8K's train split. Its test split has mostly the same steps."""
    steps = calculator_steps(gsm8k_as_written("train", config.path).values())
    held_out = set(draw(len(steps) // 2, len(steps), f"held out {config.seed}"))
    return [(index + 1, step) for index, step in enumerate(steps) if (index in held_out) == (split == "test")]


def ungradable_rows(rows: Numbered, grader: AnswerGrader | None, answer_format: AnswerFormat) -> list[int]:
    """Returns the numbers of the rows whose gold answer, written in the form that is graded, is not graded right."""
    if grader is None:
        return []
    marked = "boxed" if answer_format == "bare" else answer_format
    form, problems = FORMS[marked], [problem for _, problem in rows]
    answers = [one.answer if form.closing else " ".join(one.answer.split()) for one in problems]
    grades = grader.grade([f"{form.opening}{one}{form.closing}" for one in answers], problems, answer_format=marked)
    return [number for (number, _), grade in zip(rows, grades, strict=True) if not grade.correct]


def _leak(train: list[Problem], test: list[Problem], config: DataConfig, notes: list[str]) -> list[Problem]:
    count = round(config.leak * len(test))
    require(
        1 <= count <= len(train),
        f"data.leak={config.leak} asks to put {count} of {len(test)} test problems into a train split of "
        f"{len(train)}. Change data.leak or the sizes.",
    )
    places = draw(count, len(train), f"replaced {config.seed}")
    replacements = dict(zip(places, draw(count, len(test), f"leaked {config.seed}"), strict=True))
    taken = {problem.id for place, problem in enumerate(train) if place not in replacements}
    mixed = list(train)
    for place, index in replacements.items():
        problem_id = test[index].id
        while problem_id in taken:
            problem_id = f"leaked-{problem_id}"
        taken.add(problem_id)
        mixed[place] = dataclasses.replace(test[index], id=problem_id)
    notes.append(f"data.leak={config.leak}: {count} of the {len(test)} test problems are in train on purpose.")
    return mixed


def _without(rows: Numbered, numbers: Sequence[int]) -> Numbered:
    unwanted = set(numbers)
    return [(number, problem) for number, problem in rows if number not in unwanted]
