"""What determines an arm. It is stored as arm.json, so that a folder never goes on as something else."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from grpo_jax.errors import InputError, require
from grpo_jax.runtime.storage import fingerprint, write_json

FORMAT_VERSION = 1
FILE = "arm.json"
ADDED_LATER = ("training columns", "rewards", "stop ids", "vocabulary")
# Where the stored name is not that of the setting which a user would change.
SAID_AS = {
    "evaluation.max_new_tokens": "sampling.max_new_tokens",
    "evaluation.dtype": "hardware.dtype",
    "evaluation.grader": "the grader",
    "grader": "the grader",
    "seed": "the first of seeds",
    "prompt.chat_template": "the model's chat template",
    "stop ids": "the model's list of stop ids",
    "vocabulary": "the size of the model's vocabulary",
}


def write_identity(folder: Path, model: str, identity: dict[str, Any], revisions: dict[str, str] | None = None) -> None:
    path = Path(model).expanduser()
    stored = {"key": fingerprint(identity), "model_path": str(path.resolve()) if path.is_dir() else model}
    write_json(
        folder / FILE, {"format_version": FORMAT_VERSION, **stored, "revisions": revisions, "identity": identity}
    )


def read_identity(folder: Path) -> dict[str, Any]:
    try:
        stored = json.loads((folder / FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{folder / FILE} cannot be read: {error}") from error
    require(stored["format_version"] <= FORMAT_VERSION, f"{folder / FILE} is of a newer format. Upgrade grpo_jax.")
    return stored


def require_same(folder: Path, identity: Mapping[str, Any]) -> None:
    """Only what `identity` holds is compared."""
    stored = read_identity(folder)["identity"]
    # A reward is known by its source, or by its name alone where the run is older than that.
    unknown = {key for key in ADDED_LATER if key not in stored} | ({"reward"} if "rewards" in stored else set())
    compared = {key: identity[key] for key in identity if key not in unknown}
    if differences := list(dict.fromkeys(_differences(stored, compared))):
        edited = all(re.match(r"rewards\.\w+\.source was", difference) for difference in differences)
        raise InputError(
            f"{folder} was made with other settings: {'; '.join(differences[:6])}. "
            "Choose another run_dir, or go back to those settings."
            + " If the edit only mends a fault in the reward, go on with reward.accept_edits=true."
            * edited
        )


def _differences(stored: Mapping[str, Any], wanted: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in wanted.items():
        if isinstance(value, dict) and isinstance(stored.get(key), dict):
            yield from _differences(stored[key], dict.fromkeys(stored[key]) | value, f"{prefix}{key}.")
        elif stored.get(key) != value:
            yield f"{SAID_AS.get(prefix + key, prefix + key)} was {stored.get(key)!r} and is now {value!r}"
