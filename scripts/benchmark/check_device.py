"""Check and time this machine's accelerator, offline, on random weights of Qwen2.5's shapes. A JSON line a stage.

    python scripts/benchmark/check_device.py [STAGE ...] [--size 1.5b] [--keep DIR]

    limits    the devices, the versions, and the best rates of products and of reading memory
    parity    tokens, log-probs and gradients of each backend against the CPU's in float32
    decoding  32, 256 and 512 rows, as a share of the bandwidth limit
    update    its MFU and memory
    steps     three GRPO steps, and the third again in a new process from a checkpoint
    peers     transformers' generate and training step on the work of decoding and update, if torch is there

It needs JAX, Flax, Optax, Orbax, jaxtyping, psutil and transformers. A stage is stopped before its tenth minute and all
by the 25th, with what they had found. Whatever else is printed goes to standard error.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from device_work import SIZES

HERE = Path(__file__).resolve().parent
STAGE_SECONDS, TOTAL_SECONDS = 570, 25 * 60
# The processes of each stage. This one never starts JAX, which would hold the devices.
STAGES = {
    "limits": ["limits"],
    "parity": ["parity"],
    "decoding": ["decoding"],
    "update": ["update"],
    "steps": ["steps", "resume"],
    "peers": ["peers"],
}


def run_stage(stage: str, size: str, folder: Path, deadline: float) -> dict[str, Any]:
    findings, error = folder / f"{stage}.json", None
    findings.write_text("{}")
    script = HERE / ("device_peers.py" if stage == "peers" else "device_stages.py")
    variables = {"PYTHONPATH": os.pathsep.join([str(HERE.parent.parent), os.environ.get("PYTHONPATH", "")])}
    variables |= {"HF_HUB_OFFLINE": "1", "JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
    try:
        for part in ["model"] * (stage != "limits") + STAGES[stage]:
            command = [sys.executable, HERE / "device_stages.py" if part == "model" else script, part, size, findings]
            seconds = max(0.0, deadline - time.monotonic())
            subprocess.run(command, env=os.environ | variables, stdout=sys.stderr, timeout=seconds, check=True)
    except subprocess.TimeoutExpired:
        error = "It ran out of time."
    except subprocess.CalledProcessError as failure:
        error = f"Its process ended with status {failure.returncode}."
    finally:
        shutil.rmtree(folder / "arm", ignore_errors=True)
    found = json.loads(findings.read_text())
    faults = [*found.pop("faults", ()), *filter(None, [error])]
    return {"ok": not faults, "faults": faults, **found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stages", nargs="*", default=list(STAGES), metavar="STAGE")
    parser.add_argument("--size", default="1.5b", choices=SIZES, help="tiny rehearses on a CPU; 1.5b needs 40 GB")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for weights and results that later commands reuse")
    arguments = parser.parse_args()
    if unknown := [stage for stage in arguments.stages if stage not in STAGES]:
        parser.error(f"There is no stage {unknown[0]}. Choose from {', '.join(STAGES)}.")
    end, passed = time.monotonic() + TOTAL_SECONDS, True
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).absolute() / arguments.size
        folder.mkdir(parents=True, exist_ok=True)
        for stage in arguments.stages:
            started = time.monotonic()
            if stage == "peers" and not find_spec("torch"):
                result: dict[str, Any] = {"ok": True, "skipped": "torch is not installed"}
            else:
                result = run_stage(stage, arguments.size, folder, min(end, started + STAGE_SECONDS))
            passed &= result["ok"]
            described = {"format_version": 1, "stage": stage, "seconds": round(time.monotonic() - started)}
            print(json.dumps(described | result), flush=True)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
