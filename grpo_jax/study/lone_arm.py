"""A study's standard arm on its own, trained and never scored: what the public Trainer runs."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from grpo_jax.data.splits import Splits
from grpo_jax.errors import require
from grpo_jax.grading.grader import Grader
from grpo_jax.runs import identity
from grpo_jax.runs.checkpoint_files import last_saved_step
from grpo_jax.runtime.hardware import find_hardware
from grpo_jax.runtime.locks import holding
from grpo_jax.study import capacity, checks
from grpo_jax.study.cures import advising
from grpo_jax.study.display import ProgressDisplay
from grpo_jax.study.folder import (
    describe_tokenizer,
    has_stored_work,
    require_fitting_start,
    reward_sources,
    with_reward_sources,
)
from grpo_jax.study.identity import describe_lone_arm, describe_problems
from grpo_jax.study.loader import ModelLoader
from grpo_jax.study.models import start_training, watching
from grpo_jax.study.plan import plan_training
from grpo_jax.study.revisions import pinned_revisions
from grpo_jax.study.settings import Settings, StudyConfig
from grpo_jax.study.task import Task
from grpo_jax.training.logs import stored_row


class LoneArm:
    """Of the settings' seeds and algorithms, it takes the first."""

    def __init__(self, settings: Settings, task: Task, folder: Path | None, display: ProgressDisplay) -> None:
        require(settings.runs_arms, "dry_run and splits_only are for audit. A Trainer does nothing until steps().")
        algorithm, model = settings.study.algorithms[0], str(settings.model.path)
        grader = Grader()
        study = StudyConfig(name="single", algorithms=(algorithm,))
        settings = replace(settings, study=study, seeds=settings.seeds[:1])
        checks.check_training_settings(settings)
        splits = task.splits(settings.data, grader, scored=False)
        # Rewards that come with whole prompts, or with no answers, have a format of their own in mind.
        own_format = splits.whole_prompts or not any(problem.answer for problem in splits.train)
        prompt = settings.prompt.settled(asks_for_box=not (task.custom_grader or (task.rewards and own_format)))
        if not (task.rewards and own_format):
            splits.notes.extend(task.grading_notes(splits, settings.prompt, grader))
        config = settings.hardware
        if config.dtype is None and folder and (folder / identity.FILE).exists() and has_stored_work(folder):
            config = replace(config, dtype=identity.read_identity(folder)["identity"].get("hardware", {}).get("dtype"))
        hardware = find_hardware(config, folder)
        pinned = pinned_revisions(folder)
        loader = ModelLoader(
            hardware=hardware,
            grader=grader,
            custom_grader=task.custom_grader,
            prompt=prompt,
            longest=settings.longest,
            pinned=pinned,
        )
        capacity.check_fit(model, loader, settings, training=True)
        usable = _as_begun(checks.usable_splits(algorithm, splits, settings.sft, settings, loader), folder)
        (self._arm,) = plan_training(settings, {algorithm: usable})
        assert self._arm.training
        self._settings, self._folder, self._display = settings, folder, display
        self.generator = loader.generator(model)
        is_compared = folder or settings.train.start_from
        self._identity = describe_lone_arm(self._arm, loader, settings, task) if is_compared else {}
        self._revisions = loader.source(model).revisions
        self._identity |= describe_tokenizer(self.generator.tokenizer)
        if folder and settings.reward.accept_edits:
            self._identity = with_reward_sources(self._identity, reward_sources([folder]))
        require_fitting_start(folder, self._identity)
        with self._own_folder():
            if folder and not has_stored_work(folder):
                capacity.check_disk(folder, [self._arm.training.steps], model, loader, settings)
            display.warn(splits.notes)
            self.trainer = start_training(
                self._arm, self._arm.training, folder, settings, loader, display, task.rewards
            )

    def steps(self) -> Generator[dict[str, Any], None, None]:
        folder, trainer = self._folder, self.trainer
        with self._own_folder() as saved_step:
            require(
                saved_step == trainer.saved_step or folder is None,
                f"{folder} has changed since this Trainer last wrote there. Make a new one to go on from there.",
            )
            with (
                advising(self._arm, trainer, run_dir=folder),
                watching(self._arm, trainer, folder, self._settings, self._display) as show,
                closing(trainer.steps()) as steps,
            ):
                for step in steps:
                    show(step)
                    yield stored_row(step.number, step.metrics)

    @contextmanager
    def _own_folder(self) -> Iterator[int]:
        """Holds the folder, once it is known to be this training's. Yields the step of its last checkpoint."""
        folder = self._folder
        if folder is None:
            yield 0
            return
        require(not (folder / "run.json").exists(), f"{folder} holds a study. Choose another run_dir.")
        refusal = f"Another Trainer is working in {folder}. Let its loop end, or choose another run_dir."
        with holding(folder / "locks" / "trainer.lock", refusal=refusal):
            if has_stored_work(folder):
                identity.require_same(folder, self._identity)
            saved, steps = last_saved_step(folder), self._arm.training and self._arm.training.steps
            require(saved <= (steps or 0), f"{folder} has already trained for {saved} steps, not {steps}.")
            identity.write_identity(folder, self._arm.model, self._identity, self._revisions)
            yield saved


def _as_begun(splits: Splits, folder: Path | None) -> Splits:
    """Training that began before the `chat_template_kwargs` column was read goes on without it."""
    if not (folder and (folder / identity.FILE).exists() and has_stored_work(folder)):
        return splits
    plain = [replace(problem, chat_template_kwargs={}) for problem in splits.train]
    began_so = identity.read_identity(folder)["identity"].get("training problems") == describe_problems(plain)
    return replace(splits, train=plain) if began_so else splits
