"""Time a step's sampling with a tool that takes 0 to 2 s, against the least that it could wait:

python -m scripts.time_tools
"""

import random
import tempfile
import time
from contextlib import redirect_stdout
from io import StringIO
from itertools import zip_longest
from pathlib import Path

from grpo_jax import Trainer
from tests.tool_tasks import write_caller

STEPS = 5
SETTINGS = {"train.steps": STEPS + 1, "train.prompts_per_step": 8, "sampling.max_new_tokens": 64, "algo.kl_coef": 0}


class Waiting:
    """Notes how long each of its calls took."""

    def reset(self, **_: object) -> None:
        self.waits: list[float] = []

    def look(self, key: int) -> str:
        """Looks a key up.

        Args:
            key: Which one.
        """
        self.waits.append(random.uniform(0, 2))
        time.sleep(self.waits[-1])
        return "x"


def main() -> None:
    by_turn: list[list[float]] = []

    def reward(completions: list[list[dict]], environments: list[Waiting], **_: object) -> list[float]:
        by_turn.clear()
        for chat, environment in zip(completions, environments, strict=True):
            waits = iter(environment.waits)
            by_turn.append(
                [sum(next(waits, 0) for _ in one.get("tool_calls", ())) for one in chat if "name" not in one]
            )
        return list(map(len, completions))

    rows = [{"prompt": f"Find {number}."} for number in range(8)]
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        trainer = Trainer(
            write_caller(Path(folder)), rows, rewards=reward, environment_factory=Waiting, settings=SETTINGS
        )
        lines = [
            f"sampling {step['sample_seconds']:.1f} s; the slowest rollout's tools {max(map(sum, by_turn)):.1f} s; "
            f"the slowest of each turn, added up, {sum(map(max, zip_longest(*by_turn, fillvalue=0))):.1f} s"
            for step in trainer.steps()
        ]
    print(*lines[1:], sep="\n")  # The first step compiles.


if __name__ == "__main__":
    main()
