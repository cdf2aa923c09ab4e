"""steps.json: how many steps the latest launch planned for each trained arm."""

import json
from collections.abc import Mapping
from pathlib import Path

from grpo_jax.errors import InputError, require
from grpo_jax.runtime.storage import write_json

FORMAT_VERSION = 1
FILE = "steps.json"


def write_budgets(run_dir: Path, steps: Mapping[str, int]) -> None:
    write_json(run_dir / FILE, {"format_version": FORMAT_VERSION, "steps": dict(steps)})


def read_budgets(run_dir: Path) -> dict[str, int]:
    """By the arm's name. Release 0.1.0 stored none."""
    path = run_dir / FILE
    if not path.exists():
        return {}
    try:
        stored = json.loads(path.read_bytes())
        version, steps = int(stored["format_version"]), {name: int(count) for name, count in stored["steps"].items()}
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path} is damaged. Delete it: the next launch writes it again.") from error
    require(version <= FORMAT_VERSION, f"{path} is of a newer format. Upgrade grpo_jax.")
    return steps
