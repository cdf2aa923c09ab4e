"""The work that every side of the benchmark does. Standard library only, since each side has its own environment."""

import json
import sys
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Step = dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Workload:
    """`steps` are timed. A JAX side first runs `untimed_steps` more; a torch side always runs a tiny one instead."""

    model: str
    questions: list[str]
    prompt_ids: list[list[int]]
    stop_ids: list[int]
    samples: int
    max_new_tokens: int
    steps: int
    untimed_steps: int
    platform: str
    dtype: str
    kl_coef: float = 0.01
    learning_rate: float = 1e-6
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def sequences(self) -> int:
        return len(self.questions) * self.samples

    @property
    def longest_prompt(self) -> int:
        return max(map(len, self.prompt_ids))


def varying_reward(responses: list[str], _problems: object = None) -> list[float]:
    """Differs within every group, so that no side can skip a gradient."""
    return [zlib.crc32(response.encode()) / 2**32 for response in responses]


def count_tokens(lengths: list[int]) -> Step:
    """A completion's length includes its stop token."""
    return {"completion_tokens": sum(lengths), "longest_completion": max(lengths)}


def read_workload() -> Workload:
    return Workload(**json.loads(Path(sys.argv[1]).read_text()))


def settle_options(work: Workload, platform: str, **defaults: Any) -> dict[str, Any]:
    """A side's settings, once it is known to be on the same kind of device as the rest."""
    if platform != work.platform:
        sys.exit(f"This side would run on a {platform}, and the benchmark is on a {work.platform}.")
    if unknown := sorted(work.options.keys() - defaults.keys()):
        sys.exit(f"This side has no option {unknown[0]}. It has: {', '.join(defaults)}.")
    return defaults | work.options


def write_result(steps: list[Step], settings: dict[str, Any], device_bytes: int | None) -> None:
    """Each step has step_seconds, sample_seconds, what `count_tokens` gives, and any other phases that it timed."""
    Path(sys.argv[2]).write_text(json.dumps({"steps": steps, "settings": settings, "device_bytes": device_bytes}))
