"""What determines an arm. It is stored as arm.json, so that a folder never goes on as something else."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from grpo_jax.errors import InputError, require
from grpo_jax.models.source import ModelSource
from grpo_jax.runs.fields import identifying
from grpo_jax.runs.records import Scoring
from grpo_jax.runtime.storage import fingerprint, write_json
from grpo_jax.study.plan import Arm
from grpo_jax.study.settings import Settings

FORMAT_VERSION = 1
FILE = "arm.json"


def describe_arm(arm: Arm, source: ModelSource, scoring: Scoring, settings: Settings) -> dict[str, Any]:
    identity: dict[str, Any] = {
        "model": {"weights": source.fingerprint, "architecture": identifying(source.architecture)},
        "test problems": scoring.problems,
        "prompt": scoring.prompt,
        "evaluation": {**scoring.decoding, "samples": scoring.samples, "grader": scoring.grader},
    }
    if training := arm.training:
        identity["training problems"] = fingerprint([identifying(problem) for problem in training.problems])
        # At a constant rate a longer run begins as a shorter one did, so more steps can be asked for later.
        steps = None if training.train.schedule == "constant" else training.steps
        identity["train"] = identifying(training.train) | {"steps": steps, "epochs": None}
        identity["lora"] = identifying(settings.lora) if settings.lora.rank else None
        if training.algorithm == "grpo":
            identity |= {"algo": identifying(training.algo), "reward": identifying(settings.reward)}
        else:
            identity["sft"] = identifying(settings.sft)
        if training.algorithm == "grpo" or settings.sft.targets == "sampled":
            identity["sampling"] = identifying(settings.sampling)
    return json.loads(json.dumps(identity))


def write_identity(folder: Path, arm: Arm, identity: dict[str, Any]) -> None:
    model = Path(arm.model).expanduser()
    stored = {"key": fingerprint(identity), "model_path": str(model.resolve()) if model.is_dir() else arm.model}
    write_json(folder / FILE, {"format_version": FORMAT_VERSION, **stored, "identity": identity})


def read_identity(folder: Path) -> dict[str, Any]:
    try:
        stored = json.loads((folder / FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{folder / FILE} cannot be read: {error}") from error
    require(stored["format_version"] <= FORMAT_VERSION, f"{folder / FILE} is of a newer format. Upgrade grpo_jax.")
    return stored


def require_same(folder: Path, identity: Mapping[str, Any]) -> None:
    """Only what `identity` holds is compared."""
    if differences := list(_differences(read_identity(folder)["identity"], identity)):
        raise InputError(
            f"{folder} was made with other settings: {'; '.join(differences[:6])}. "
            "Choose another run_dir, or go back to those settings."
        )


def _differences(stored: Mapping[str, Any], wanted: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in wanted.items():
        if isinstance(value, dict) and isinstance(stored.get(key), dict):
            yield from _differences(stored[key], dict.fromkeys(stored[key]) | value, f"{prefix}{key}.")
        elif stored.get(key) != value:
            yield f"{prefix}{key} was {stored.get(key)!r} and is now {value!r}"
