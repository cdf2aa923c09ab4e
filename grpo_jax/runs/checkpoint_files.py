"""Which checkpoints an arm's folder holds, from their names alone."""

from pathlib import Path

from grpo_jax.runtime.storage import in_bucket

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
