"""Time a GRPO step of ours and of TRL's in turn, each in its own process, and print the ratios.

python scripts/benchmark/run.py [--data DIR]
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import venv
from dataclasses import asdict, replace
from pathlib import Path

from rich.console import Console
from rich.table import Table
from workload import Workload

from grpo_jax.tasks.splits import DataConfig, load_splits

HERE = Path(__file__).resolve().parent
PEERS = {"trl": ["trl==1.20.0", "torch==2.13.0"]}
# Page faults are dear under glibc's defaults, so every side gets the allocator settings that our commands make.
MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34), "MALLOC_ARENA_MAX": "1"}


def python_for(side: str, environments: Path) -> Path:
    if side == "ours":
        return Path(sys.executable)
    python = environments / side / "bin" / "python"
    if not python.exists():
        venv.create(environments / side, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[side]], check=True)
    return python


def measure(side: str, work: Workload, python: Path) -> dict[str, float]:
    """Medians of the steps after the first, which compiles and warms up, and the process's peak resident memory."""
    with tempfile.TemporaryDirectory() as name:
        asked, answered = Path(name, "workload.json"), Path(name, "steps.json")
        asked.write_text(json.dumps(asdict(work)))
        command = [python, HERE / f"side_{side}.py", asked, answered]
        process = subprocess.Popen(command, env=os.environ | MALLOC, stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"The {side} side failed.")
        first, *steady = json.loads(answered.read_text())
    return {
        "step, s": statistics.median(step["step_seconds"] for step in steady),
        "sampling, s": statistics.median(step["sample_seconds"] for step in steady),
        "update, s": statistics.median(step["step_seconds"] - step["sample_seconds"] for step in steady),
        "first step, s": first["step_seconds"],
        "completion tokens": statistics.median(step["completion_tokens"] for step in steady),
        "peak memory, GB": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", help="a local copy of GSM8K; without it, the hub's")
    parser.add_argument("--prompts", type=int, default=4)
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--max-new-tokens", type=int, default=128)
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one that is not")
    parser.add_argument("--sides", nargs="+", default=["ours", *PEERS], choices=["ours", *PEERS])
    parser.add_argument("--options", type=json.loads, default={}, help='by side: {"trl": {"micro_batch": 4}}')
    parser.add_argument("--environments", type=Path, default=HERE.parent.parent / ".venv-peers")
    arguments = parser.parse_args()

    problems = load_splits(DataConfig(name="gsm8k", path=arguments.data), None).train
    work = Workload(
        model=arguments.model,
        questions=[problem.question for problem in random.Random(0).sample(problems, arguments.prompts)],
        samples=arguments.samples,
        max_new_tokens=arguments.max_new_tokens,
        steps=arguments.steps + 1,
    )
    pythons = {side: python_for(side, arguments.environments) for side in arguments.sides}
    results = {
        side: measure(side, replace(work, options=arguments.options.get(side, {})), python)
        for side, python in pythons.items()
    }
    peers = [side for side in results if side != "ours" and "ours" in results]
    table = Table("", *results, *(f"ours / {peer}" for peer in peers))
    for figure in next(iter(results.values())):
        ratios = [f"{results['ours'][figure] / results[peer][figure]:.2f}" for peer in peers]
        table.add_row(figure, *(f"{result[figure]:,.1f}" for result in results.values()), *ratios)
    Console().print(table)


if __name__ == "__main__":
    main()
