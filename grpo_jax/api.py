"""Training and auditing from Python. docs/python.md is the manual."""

import json
import os
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from rich.console import Console

from grpo_jax.data.files import Source
from grpo_jax.data.problem import Problem
from grpo_jax.data.splits import IN_MEMORY, Splits
from grpo_jax.errors import require
from grpo_jax.grading.grader import Grader
from grpo_jax.grading.rewards import Reward
from grpo_jax.grading.verifier import Verifier
from grpo_jax.runs.identity import Identity, training_fingerprint
from grpo_jax.runs.plan import Job, TrainingTask
from grpo_jax.runs.records import CROSSFIT, TRAIN_ONLY, ArmEntry, Manifest
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime.hardware import find_hardware
from grpo_jax.runtime.locks import holding
from grpo_jax.runtime.storage import locate
from grpo_jax.sampling.policy import Policy
from grpo_jax.sources.local import LocalModel
from grpo_jax.study.presets import compose, flattened
from grpo_jax.study.runner import run_study
from grpo_jax.study.settings import Settings
from grpo_jax.study.task import READER_VERSION, UserInputs, describe_reading, resumed_splits
from grpo_jax.tools.toolbox import Factory, Tool
from grpo_jax.training import capacity, checks, identity
from grpo_jax.training.display import ProgressDisplay
from grpo_jax.training.export import ExportType
from grpo_jax.training.logs import stored_row
from grpo_jax.training.trainer import ModelTrainer, open_models

Location = str | os.PathLike[str]
TAKE_FUNCTIONS = ("algo.loss", "algo.advantage", "study.methods")


class _Loop(Iterator[dict[str, Any]]):
    """A generator that a `break` closes even while a variable or a progress bar holds it, and that then starts anew."""

    def __init__(self, start: Callable[[], Generator[dict[str, Any], None, None]]) -> None:
        self._start, self._steps = start, start()

    def __next__(self) -> dict[str, Any]:
        return next(self._steps)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        try:
            yield from self._steps
        finally:
            self.close()

    def close(self) -> None:
        steps, self._steps = self._steps, self._start()
        steps.close()


class Trainer:
    """Trains one model with GRPO, just as a study trains its standard arm.

    It takes the first of `seeds` and of `study.algorithms`, and ignores the settings of scoring and of the study, so
    one dict of settings can serve both it and `audit`.

    Args:
        model: A hub id or a folder, of a whole model or of a PEFT adapter.
        problems: A `datasets.Dataset`, a list of dicts or of `Problem`s, or a path. Without it, the setting `data`
            chooses.
        rewards: One reward function or several, each `f(responses, problems)` or TRL's `f(completions, **kwargs)`.
        reward_weights: A weight for each reward. They are 1 by default.
        grader: A function that says which responses are right, or scores each from 0 to 1. It is
            also the reward when none is given.
        loss: A function in `jax.numpy` from the sampled tokens to a loss for each, in the place of the surrogate.
        advantage: A function from rewards of shape `[groups, samples]` to advantages of that shape.
        tools: Functions that the model may call, each with type hints and a docstring.
        environment_factory: Makes an object for each rollout, with `reset(**columns)`, its other methods as tools, and
            perhaps `get_reward`. With a dict of several, each row's `environment` column chooses.
        settings: The command line's keys, such as `{"algo": "dapo", "train.steps": 100}` or `{"exp": "quickstart"}`.
        run_dir: Where logs and checkpoints go. The same call resumes there, and other settings, data or rewards are
            refused. Without it, nothing is written.
    """

    def __init__(
        self,
        model: Location | None = None,
        problems: Source | None = None,
        *,
        rewards: Reward | Sequence[Reward] | None = None,
        reward_weights: Sequence[float] | None = None,
        grader: str | Callable[..., Any] | None = None,
        loss: str | Callable[..., Any] | None = None,
        advantage: str | Callable[..., Any] | None = None,
        tools: Sequence[Tool | str] | None = None,
        environment_factory: Factory | Mapping[str, Factory] | str | None = None,
        settings: Mapping[str, Any] | None = None,
        run_dir: Location | None = None,
    ) -> None:
        keys = _keys(settings, model, run_dir, loss, advantage)
        if problems is None and environment_factory and not any(key.partition(".")[0] == "data" for key in keys):
            require("train.steps" in keys, "With an environment and no problems, set train.steps.")
            problems = [{"id": "1"}]
        own = {"grader": grader, "tools": tools, "environment_factory": environment_factory}
        parsed, task = _read(
            keys, {"train": problems}, rewards=rewards, reward_weights=reward_weights, scored=False, **own
        )
        self._start(parsed, task, RunDir(locate(parsed.run_dir), flat=True) if "run_dir" in keys else None)
        self._loops: weakref.WeakSet[_Loop] = weakref.WeakSet()  # A loop that is dropped ends, and frees its lock.

    def steps(self) -> Iterator[dict[str, Any]]:
        """Trains as it is iterated, and yields each step's metrics.

        After a `break` the last step is saved, the folder is free, and another call goes on from there. If you advance
        the iterator with `next`, end with its `close()`.
        """
        for earlier in self._loops:
            earlier.close()
        loop = _Loop(self._steps)
        self._loops.add(loop)
        return loop

    @property
    def policy(self) -> Policy:
        """The model as it is now, also between steps."""
        trainer = self._trainer
        return Policy(lambda: trainer.decoder, trainer.model.sampler, trainer.model.tokenizer)

    def export(self, folder: Location, *, dtype: ExportType | None = None, adapter: bool = False) -> None:
        """Writes the model for transformers or, with `adapter`, its LoRA weights alone for PEFT."""
        self._trainer.export(locate(os.fspath(folder)), dtype=dtype, adapter=adapter)

    def _start(self, settings: Settings, task: UserInputs, run: RunDir | None) -> None:
        require(settings.runs_arms, "dry_run and splits_only are for audit. A Trainer does nothing until steps().")
        require(settings.model.path, "Name the model to train: model.path=<hub id or folder>.")
        holds_study = run and run.exists and run.read_manifest().study != TRAIN_ONLY
        require(not holds_study, f"{run} holds a study. Choose another run_dir.")
        require(
            set(settings.study.method_names) <= {"grpo", "sft"} and not settings.study.methods,
            "A Trainer trains one method. Choose its preset with algo, or compare several with audit.",
        )
        name, algorithm, seed = str(settings.model.path), settings.study.algorithms[0], settings.seeds[0]
        checks.check_training_settings(settings, [algorithm])

        splits, verifier, reader = _training_problems(settings, task, run)
        config = replace(settings.hardware, dtype=settings.hardware.dtype or (run.stored_dtype() if run else None))
        hardware = find_hardware(config, run.path if run else None)
        loader = open_models(settings, hardware, run, settings.server)
        capacity.check_fit(loader.files(name), hardware, settings, [algorithm])
        model = loader.local(name)
        problems = checks.trainable(
            splits.train, "train", algorithm, model=model, verifier=verifier, settings=settings, notes=splits.notes
        )
        problems = _as_begun(problems, run)
        training = TrainingTask(algorithm=algorithm, problems=problems, steps=settings.train.steps_for(len(problems)))
        entry = ArmEntry(name=f"{algorithm}-standard", algorithm=algorithm, role="standard", seeds=(seed,))
        self._run, self._job = run, Job(entry=entry, seed=seed, model=name, training=training)

        is_compared = run or settings.train.start_from  # Hashing the weights takes a while.
        self._identity = _identity(self._job, settings, task, model, verifier) if is_compared else {}
        identity.require_fitting_start(run.of(self._job) if run else None, self._identity)
        display = ProgressDisplay(_console())
        for line in () if run and run.arms_with_work() else describe_reading(splits, verifier, model):
            display.say(line)
        with self._own_folder():
            if run:
                changed = identity.changed_functions(run.arms_with_work(), problems, task.rewards, verifier)
                identity.refuse_changed({} if settings.reward.accept_edits else changed, run)
                if not run.arms_with_work():
                    capacity.check_disk(
                        run.path, capacity.checkpoint_bytes([training.steps], model.files, settings), settings
                    )
                manifest = Manifest(
                    study=TRAIN_ONLY,
                    model=name,
                    benchmark=settings.data.name,
                    arms=(entry,),
                    command=(),
                    config=settings.as_stored(),
                    notes=tuple(splits.notes),
                    steps={entry.name: training.steps},
                    reader=reader,
                    columns=splits.columns,
                )
                run.of(self._job).write_identity(name, self._identity, model.revisions)
                run.write_manifest(manifest, splits.train, [])
            display.warn(splits.notes)
            self._trainer = ModelTrainer(
                self._job,
                settings,
                loader=loader,
                verifier=verifier,
                rewards=task.rewards,
                functions=task.functions,
                run=run,
                display=display,
            )

    def _steps(self) -> Generator[dict[str, Any], None, None]:
        run, trainer = self._run, self._trainer
        with self._own_folder(), closing(trainer.steps()) as steps:
            require(
                run is None or run.of(self._job).last_saved_step == trainer.saved_step,
                f"{run} has changed since this Trainer last wrote there. Make a new one to go on from there.",
            )
            for step in steps:
                yield stored_row(step.number, step.metrics)

    @contextmanager
    def _own_folder(self) -> Iterator[None]:
        """Holds the folder's lock, and refuses a folder that holds other training."""
        run, job = self._run, self._job
        if run is None:
            yield
            return
        folder = run.of(job)
        refusal = f"Another Trainer is working in {run}. Let its loop end, or choose another run_dir."
        with holding(run.arm_lock(job.entry.name, job.seed), refusal=refusal):
            if folder.has_work:
                folder.require_identity(self._identity)
            saved = folder.last_saved_step
            require(saved <= job.steps, f"{run} has already trained for {saved} steps, not {job.steps}.")
            yield


def audit(
    model: Location | None = None,
    train: Source | None = None,
    test: Source | None = None,
    *,
    rewards: Reward | Sequence[Reward] | None = None,
    reward_weights: Sequence[float] | None = None,
    grader: str | Callable[..., Any] | None = None,
    loss: str | Callable[..., Any] | None = None,
    advantage: str | Callable[..., Any] | None = None,
    tools: Sequence[Tool | str] | None = None,
    environment_factory: Factory | Mapping[str, Factory] | str | None = None,
    settings: Mapping[str, Any] | None = None,
    run_dir: Location | None = None,
) -> dict[str, Any] | None:
    """Trains and scores a study's arms, as the train command does.

    The other arguments are those of `Trainer`, and the setting `study` chooses the study.

    Args:
        train: The standard arm's problems, in any form that `Trainer` takes.
        test: The problems that every arm is scored on, and that the oracle trains on.

    Returns:
        What `report.json` holds. It is None for a dry run, for `splits_only`, and while arms are left to other jobs.
    """
    parsed, task = _read(
        _keys(settings, model, run_dir, loss, advantage),
        {"train": train, "test": test},
        rewards=rewards,
        reward_weights=reward_weights,
        grader=grader,
        tools=tools,
        environment_factory=environment_factory,
    )
    require(train is None or parsed.data.test, "audit needs test= as well as train=.")
    require(test is None or parsed.data.train or parsed.study.name == CROSSFIT, "audit needs train= as well as test=.")
    # A script may hold the GPUs itself, so its jobs go to other processes only when it asks.
    return run_study(replace(parsed, parallel=parsed.parallel or 1), task, console=_console())


def _training_problems(settings: Settings, task: UserInputs, run: RunDir | None) -> tuple[Splits, Verifier, int]:
    """Returns a Trainer's problems, how they are asked and graded, and the version of their reader."""
    grader = Grader()
    read = partial(task.read, settings.data, grader, scored=False)
    splits, reader = resumed_splits(run, settings, read) if run else (read(), READER_VERSION)
    task.check(splits)
    prompt = settings.prompt
    # Rewards that come with whole prompts, or with no answers, have a format of their own in mind.
    if task.rewards and (splits.whole_prompts or not any(problem.answer for problem in splits.train)):
        prompt = prompt.settled(asks_for_box=False)
    else:
        task.check_prompts(splits, prompt)
    return splits, task.verifier(grader, prompt), reader


def _as_begun(problems: list[Problem], run: RunDir | None) -> list[Problem]:
    """Drops the chat_template_kwargs of a training that began before that column was read, and stored no problems."""
    if not (run and run.arms_with_work()):
        return problems
    plain = [replace(problem, chat_template_kwargs={}) for problem in problems]
    stored = run.arms_with_work()[0].read_identity().identity
    return plain if stored["training problems"] == training_fingerprint(plain) else problems


def _identity(job: Job, settings: Settings, task: UserInputs, model: LocalModel, verifier: Verifier) -> Identity:
    """Returns a Trainer's identity. It has no test split, and its folder's name gives neither algorithm nor seed."""
    assert job.training
    own = {
        "prompt": identity.prompt_identity(verifier, model),
        "seed": job.seed,
        "study": {"algorithms": [job.training.algorithm]},
        "hardware": {"dtype": model.hardware.dtype},
        "grader": identity.grader_identity(verifier),
    }
    trained = identity.training_identity(job.training, settings, task.rewards, verifier, task.functions)
    return json.loads(json.dumps(model.identity() | own | trained))


def _keys(
    settings: Mapping[str, Any] | None,
    model: Location | None,
    run_dir: Location | None,
    loss: object,
    advantage: object,
) -> dict[str, Any]:
    keys = flattened(settings)
    for argument, function in (("loss", loss), ("advantage", advantage)):
        if function is not None:
            require(f"algo.{argument}" not in keys, f"Give {argument}= or the setting algo.{argument}, not both.")
            keys[f"algo.{argument}"] = function
    for argument, key, value in (("model", "model.path", model), ("run_dir", "run_dir", run_dir)):
        if value is not None:
            require(
                isinstance(value, str | os.PathLike),
                f"{argument}= takes a name or a folder, not a {type(value).__name__}."
                + " Save the model with save_pretrained, and give that folder." * (argument == "model"),
            )
            require(not {key, argument} & set(keys), f"Give {argument}= or the setting {key}, not both.")
            keys[key] = os.fspath(value)
    return keys


def _read(keys: dict[str, Any], splits: Mapping[str, Source | None], **arguments: Any) -> tuple[Settings, UserInputs]:
    rows = {split: source for split, source in splits.items() if source is not None}
    for split, source in rows.items():
        require(
            keys.setdefault("data", "files") == "files" and f"data.{split}" not in keys,
            f"Give the {split} problems as an argument or by the settings data and data.{split}, not both.",
        )
        keys[f"data.{split}"] = os.fspath(source) if isinstance(source, str | os.PathLike) else IN_MEMORY[split]
    functions: dict[str, Callable[..., Any]] = {}
    settings = compose(
        {key: _named(value, functions) if key.startswith(TAKE_FUNCTIONS) else value for key, value in keys.items()}
    )
    require(settings.hardware.hosts == 1, "Several hosts are started by the commands: use grpo-jax train.")
    return settings, replace(UserInputs.load(settings, **arguments), rows=rows, functions=functions)


def _named(value: Any, functions: dict[str, Callable[..., Any]]) -> Any:
    """Replaces each function in a setting by a name, which a run can store, and notes it in `functions`."""
    if isinstance(value, Mapping):
        return {key: _named(part, functions) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_named(part, functions) for part in value]
    if not callable(value):
        return value
    inner = getattr(value, "func", value)
    name = f"python:{getattr(inner, '__name__', type(inner).__name__).strip('<>')}"
    while name in functions and functions[name] is not value:
        name += "_"
    functions[name] = value
    return name


def _console() -> Console:
    """Prints plain lines, since a live bar would take over sys.stdout, under the caller's own output."""
    return Console(force_jupyter=False, force_interactive=False)
