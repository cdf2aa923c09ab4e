"""What goes into an arm's identity. `runs/identity.py` stores it and compares it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from grpo_jax.data.columns import as_json, whole_row
from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import as_chat
from grpo_jax.grading.custom_grader import CustomGrader
from grpo_jax.grading.grader import GRADER_VERSION, Grader
from grpo_jax.grading.rewards import WeightedRewards
from grpo_jax.models.source import ModelSource
from grpo_jax.runs.fields import identifying
from grpo_jax.runs.records import ScoringSetup
from grpo_jax.runtime.storage import fingerprint
from grpo_jax.sampling.rollouts import RolloutGenerator
from grpo_jax.study.loader import ModelLoader
from grpo_jax.study.plan import Arm, Training
from grpo_jax.study.settings import Settings
from grpo_jax.study.task import Task

Identity = dict[str, Any]


def describe_arm(arm: Arm, source: ModelSource, scoring: ScoringSetup, settings: Settings, task: Task) -> Identity:
    scored = {
        "test problems": scoring.problems,
        "prompt": scoring.prompt,
        "evaluation": {**scoring.decoding, "samples": scoring.samples, "grader": scoring.grader},
    }
    return _as_stored(_model(source) | scored | _training(arm.training, settings, task))


def describe_lone_arm(arm: Arm, loader: ModelLoader, settings: Settings, task: Task) -> Identity:
    """It is never scored, and its folder's name does not give its seed."""
    own = {
        "prompt": describe_prompt(loader.generator(arm.model)),
        "seed": arm.seed,
        "study": {"algorithms": settings.study.algorithms},
        "hardware": {"dtype": loader.hardware.dtype},
        "grader": describe_grader(loader.grader, task.custom_grader, ()),
    }
    return _as_stored(_model(loader.source(arm.model)) | own | _training(arm.training, settings, task))


def describe_problems(problems: Sequence[Problem]) -> str:
    return fingerprint([identifying(problem) for problem in problems])


def describe_prompt(generator: RolloutGenerator) -> Identity:
    prompt, blank = generator.prompt, Problem(id="", question="")
    empty, framing = as_chat(blank, replace(prompt, instruction="")), replace(prompt, reply_start="").framing(blank)
    return identifying(prompt) | {"chat_template": fingerprint(generator.tokenizer.render(empty, **framing))}


def describe_grader(built_in: Grader, own: CustomGrader | None, problems: Sequence[Problem]) -> str:
    """The user's own may read any column of the problems that it scores."""
    if own is None:
        return GRADER_VERSION
    columns = f", columns {_columns(problems)}" if problems else ""
    return f"{own.function.name}, source {own.function.source}{columns}"


def _model(source: ModelSource) -> Identity:
    return {"model": {"weights": source.fingerprint, "architecture": identifying(source.weights_architecture)}}


def _training(training: Training | None, settings: Settings, task: Task) -> Identity:
    if training is None:
        return {}
    # At a constant rate a longer run begins as a shorter one did, so more steps can be asked for later.
    steps = None if training.train.schedule == "constant" else training.steps
    identity: Identity = {
        "training problems": describe_problems(training.problems),
        "training columns": _columns(training.problems) if task.rewards or task.custom_grader else None,
        "train": identifying(training.train) | {"steps": steps, "epochs": None},
        "lora": identifying(settings.lora) if settings.lora.rank else None,
    }
    if training.algorithm == "grpo":
        identity |= {"algo": identifying(training.algo), **_rewards(task.rewards)}
    else:
        identity["sft"] = identifying(training.sft)
    if training.reward:
        identity["control"] = {type(training.reward).__name__: asdict(training.reward)}
    if training.algorithm == "grpo" or training.sft.targets == "sampled":
        identity["sampling"] = identifying(settings.sampling)
    return identity


def _rewards(rewards: WeightedRewards | None) -> Identity:
    """`reward` is all that release 0.1.0 stored: the name of its one function, whose weight was 1."""
    if rewards is None:
        return {"reward": {"function": None}, "rewards": None}
    each = list(zip(rewards.functions.items(), rewards.weights, strict=True))
    terms = [one.origin if weight == 1 else f"{weight:g} * {one.origin}" for (_, one), weight in each]
    return {
        "reward": {"function": " + ".join(terms)},
        "rewards": {name: {"source": one.source, "weight": weight} for (name, one), weight in each},
    }


def _columns(problems: Sequence[Problem]) -> str:
    return fingerprint({problem.id: as_json(whole_row(problem)) for problem in problems})


def _as_stored(identity: Identity) -> Identity:
    return json.loads(json.dumps(identity))
