"""How numbers are written out."""

from collections.abc import Mapping
from typing import Any

from grpo_jax.runs.records import EXTERNAL, Manifest

TITLES = {name: name.upper() for name in ("grpo", "dapo", "gspo", "cispo", "rloo", "sft")} | {
    "dr_grpo": "Dr. GRPO",
    EXTERNAL: "Trained elsewhere",
}


def percent(fraction: float | None, *, signed: bool = False, digits: int = 1) -> str:
    """A fraction as a number out of 100, with no per cent sign."""
    return "-" if fraction is None else f"{100 * fraction:{'+' if signed else ''}z.{digits}f}"


def bounds(estimate: Mapping[str, float | None], *, signed: bool = False) -> str:
    if estimate["value"] is None:
        return ""
    return f"[{percent(estimate['low'], signed=signed)}, {percent(estimate['high'], signed=signed)}]"


def with_bounds(estimate: Mapping[str, float | None], *, signed: bool = False, unit: str = "") -> str:
    if estimate["value"] is None:
        return "undefined"
    return f"{percent(estimate['value'], signed=signed)}{unit} {bounds(estimate, signed=signed)}"


def in_points(estimate: Mapping[str, float | None]) -> str:
    return with_bounds(estimate, signed=True, unit=" points")


def method_title(run: Manifest, name: str) -> str:
    """What a report calls a method. In a study of one preset, the arms are named grpo whichever preset it is."""
    if name != "grpo":
        return TITLES.get(name, name.removeprefix(f"{EXTERNAL}-"))
    algo, own = run.config.get("algo", {}), run.methods.get(name, {})
    preset, loss = (own.get(f"algo.{key}", algo.get(key)) for key in ("name", "loss"))
    return TITLES.get(preset or name, preset) + (f" with the loss {loss.rpartition(':')[2]}" if loss else "")


def algorithm_title(report: Mapping[str, Any], algorithm: str) -> str:
    return report["method_titles"][algorithm]


def with_seeds(arms: Mapping[str, list[int]]) -> str:
    return "; ".join(
        f"{arm} (seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))})" for arm, seeds in arms.items()
    )


def duration(seconds: float) -> str:
    for unit, length, most in (("seconds", 1, 120), ("minutes", 60, 120), ("hours", 3600, 96)):
        if seconds < most * length:
            return f"{seconds / length:.{0 if unit == 'seconds' else 1}f} {unit}"
    return f"{seconds / 86400:,.0f} days"
