"""What the controls were planned with, as designs.json holds it."""

from dataclasses import dataclass

ROLES = RANDOM, FORMAT = "random_reward", "format_reward"


@dataclass(frozen=True, kw_only=True)
class ControlsDesign:
    roles: tuple[str, ...]
