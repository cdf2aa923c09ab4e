"""The work that every side of the benchmark does. Standard library only, since each side has its own environment."""

import json
import sys
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Workload:
    model: str
    questions: list[str]
    samples: int
    max_new_tokens: int
    steps: int
    kl_coef: float = 0.01
    learning_rate: float = 1e-6
    options: dict[str, Any] = field(default_factory=dict)


def varying_reward(responses: list[str], _problems: object = None) -> list[float]:
    """Differs within every group, so that no side can skip a gradient."""
    return [zlib.crc32(response.encode()) / 2**32 for response in responses]


def read_workload() -> Workload:
    return Workload(**json.loads(Path(sys.argv[1]).read_text()))


def write_steps(steps: list[dict[str, float]]) -> None:
    """Each step has step_seconds, sample_seconds and completion_tokens."""
    Path(sys.argv[2]).write_text(json.dumps(steps))
