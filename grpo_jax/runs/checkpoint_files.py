"""Which checkpoints an arm's folder holds, from their names alone."""

from pathlib import Path

from grpo_jax.errors import InputError
from grpo_jax.runtime.storage import in_bucket, locate

CHECKPOINTS, DAMAGED = "checkpoints", "damaged_checkpoints"


def saved_steps(arm_folder: Path) -> list[int]:
    """In order. On a disk Orbax renames a checkpoint once it is whole, and in a bucket it marks it."""
    if in_bucket(arm_folder):
        found = [mark.parent for mark in arm_folder.glob(f"{CHECKPOINTS}/*/commit_success.txt")]
    else:
        found = list(arm_folder.glob(f"{CHECKPOINTS}/*"))
    return sorted(int(path.name) for path in found if path.name.isdecimal())


def last_saved_step(arm_folder: Path) -> int:
    return max(saved_steps(arm_folder), default=0)


def find_start(name: str) -> tuple[Path, int]:
    """The arm's folder and the step that train.start_from names. A run's "latest" could change between two seeds."""
    path = locate(name)
    folder = path.parent.parent
    if path.parent.name == CHECKPOINTS and path.name in map(str, saved_steps(folder)):
        return folder, int(path.name)
    near = [path, path.parent, folder, *sorted(path.glob("seed*")), *sorted(path.glob("arms/*/seed*"))]
    offers = [str(arm / CHECKPOINTS / str(step)) for arm in near for step in saved_steps(arm)[::-1]]
    raise InputError(
        f"train.start_from={name} is not a checkpoint. Name one step's folder, such as "
        f"{' or '.join(offers[:3]) or 'RUN/arms/grpo-standard/seed0/checkpoints/50'}."
    )
