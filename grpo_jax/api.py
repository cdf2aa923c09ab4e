"""Training and auditing from Python. docs/python.md is the manual."""

import os
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console

from grpo_jax.data.files import Source
from grpo_jax.data.splits import IN_MEMORY
from grpo_jax.errors import require
from grpo_jax.grading.custom_grader import load_grader
from grpo_jax.grading.rewards import Reward, load_rewards
from grpo_jax.runs.records import CROSSFIT
from grpo_jax.runtime.storage import locate
from grpo_jax.sampling.policy import Policy
from grpo_jax.study.display import ProgressDisplay
from grpo_jax.study.lone_arm import LoneArm
from grpo_jax.study.presets import compose, flattened
from grpo_jax.study.runner import run_study
from grpo_jax.study.settings import Settings
from grpo_jax.study.task import Task
from grpo_jax.training.export import ExportType

Location = str | os.PathLike[str]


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
        grader: A function that says which responses are right. It is also the reward when none is given.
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
        settings: Mapping[str, Any] | None = None,
        run_dir: Location | None = None,
    ) -> None:
        keys = _keys(settings, model, run_dir)
        parsed, task = _read(keys, {"train": problems}, rewards, reward_weights, grader)
        folder = locate(parsed.run_dir) if "run_dir" in keys else None
        self._arm = LoneArm(parsed, task, folder, ProgressDisplay(_console()))
        self._loops: weakref.WeakSet[_Loop] = weakref.WeakSet()  # A loop that is dropped ends, and frees its lock.

    def steps(self) -> Iterator[dict[str, Any]]:
        """Trains as it is iterated, and yields each step's metrics.

        After a `break` the last step is saved, the folder is free, and another call goes on from there. If you advance
        the iterator with `next`, end with its `close()`.
        """
        for earlier in self._loops:
            earlier.close()
        loop = _Loop(self._arm.steps)
        self._loops.add(loop)
        return loop

    @property
    def policy(self) -> Policy:
        """The model as it is now, also between steps."""
        trainer, generator = self._arm.trainer, self._arm.generator
        return Policy(lambda: trainer.decoder, generator.sampler, generator.tokenizer)

    def export(self, folder: Location, *, dtype: ExportType | None = None, adapter: bool = False) -> None:
        """Writes the model for transformers or, with `adapter`, its LoRA weights alone for PEFT."""
        self._arm.trainer.export(locate(os.fspath(folder)), dtype=dtype, adapter=adapter)


def audit(
    model: Location | None = None,
    train: Source | None = None,
    test: Source | None = None,
    *,
    rewards: Reward | Sequence[Reward] | None = None,
    reward_weights: Sequence[float] | None = None,
    grader: str | Callable[..., Any] | None = None,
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
        _keys(settings, model, run_dir), {"train": train, "test": test}, rewards, reward_weights, grader
    )
    require(train is None or parsed.data.test, "audit needs test= as well as train=.")
    require(test is None or parsed.data.train or parsed.study.name == CROSSFIT, "audit needs train= as well as test=.")
    return run_study(parsed, task, console=_console())


def _keys(settings: Mapping[str, Any] | None, model: Location | None, run_dir: Location | None) -> dict[str, Any]:
    keys = flattened(settings)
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


def _read(
    keys: dict[str, Any],
    splits: Mapping[str, Source | None],
    rewards: Reward | Sequence[Reward] | None,
    weights: Sequence[float] | None,
    grader: str | Callable[..., Any] | None,
) -> tuple[Settings, Task]:
    rows = {split: source for split, source in splits.items() if source is not None}
    for split, source in rows.items():
        require(
            keys.setdefault("data", "files") == "files" and f"data.{split}" not in keys,
            f"Give the {split} problems as an argument or by the settings data and data.{split}, not both.",
        )
        keys[f"data.{split}"] = os.fspath(source) if isinstance(source, str | os.PathLike) else IN_MEMORY[split]
    settings = compose(keys)
    require(settings.hardware.hosts == 1, "Several hosts are started by the commands: use grpo-jax train.")
    task = Task(
        rewards=load_rewards(settings.reward, rewards, weights),
        custom_grader=load_grader(settings.grading, grader),
        rows=rows,
        answer_format=settings.prompt.answer_format,
    )
    return settings, task


def _console() -> Console:
    """Plain lines: a live bar would take over sys.stdout, under the caller's own output."""
    return Console(force_jupyter=False, force_interactive=False)
