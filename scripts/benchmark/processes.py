"""The peers' environments, and a process for each thing that is measured."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from arithmetic import Machine
from workload import Workload

from grpo_jax.errors import InputError, require

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
ENVIRONMENT_OF = {"trl": "trl", "transformers": "trl", "tunix": "tunix", "llamacpp": "llamacpp"}
PINS = {
    "trl": {"trl": "1.20.0", "torch": "2.13.0", "transformers": "5.27.1"},
    "tunix": {"google-tunix": "0.1.8", "jax": "0.11.0"},
    "llamacpp": {"gguf": "0.19.0", "safetensors": "0.8.0", "ml_dtypes": "0.7.0"},
}
LEAST_PYTHON = {"trl": (3, 11), "tunix": (3, 12), "llamacpp": (3, 11)}
JAX_EXTRAS = {"gpu": "[cuda12]", "tpu": "[tpu]"}
# Page faults are dear under glibc's defaults, so every side gets the allocator settings that our commands make.
MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34), "MALLOC_ARENA_MAX": "1"}
PRINT_VERSIONS = "import sys, importlib.metadata as m; print(*(m.version(n).split('+')[0] for n in sys.argv[1:]))"


class Failed(Exception):
    """A process ended badly, and has said why on standard error."""


def python_for(side: str, environments: Path, base_python: str, platform: str) -> Path:
    if side == "ours":
        return Path(sys.executable)
    require(
        side != "llamacpp" or shutil.which("llama-server"),
        "llama-server is not on the PATH. Install llama.cpp, which conda-forge has, or change --sides.",
    )
    name = ENVIRONMENT_OF[side]
    python, pins, least = environments.absolute() / name / "bin" / "python", PINS[name], LEAST_PYTHON[name]
    if not python.exists():
        require(
            subprocess.run([base_python, "-c", f"import sys; sys.exit(sys.version_info < {least})"]).returncode == 0,
            f"{name} needs Python {least[0]}.{least[1]} or later. Name one with --peer-python, or change --sides.",
        )
        subprocess.run([base_python, "-m", "venv", environments / name], check=True)
    found = subprocess.run([python, "-c", PRINT_VERSIONS, *pins], capture_output=True, text=True).stdout.split()
    if found != list(pins.values()):
        extras = {"jax": JAX_EXTRAS.get(platform, "")}
        wanted = [f"{package}{extras.get(package, '')}=={version}" for package, version in pins.items()]
        if subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], stdout=sys.stderr).returncode:
            raise InputError(f"pip could not install {' '.join(wanted)} in {environments / name}.")
    return python


def write_random_model(config_folder: Path, scratch: Path) -> Path:
    _run([sys.executable, HERE / "random_model.py", config_folder, scratch / "model"], scratch, PYTHONPATH=str(ROOT))
    return scratch / "model"


def measure_machine(dtype: str | None, scratch: Path) -> Machine:
    result = scratch / "machine.json"
    _run([sys.executable, HERE / "limits.py", result, *([dtype] if dtype else [])], scratch)
    return Machine(**json.loads(result.read_text()))


def run_side(script: str, work: Workload, python: Path, scratch: Path) -> dict[str, Any]:
    """Its steps, its settings, and its peak memory: an accelerator's, or else the process's resident memory."""
    asked, answered = scratch / "workload.json", scratch / "result.json"
    asked.write_text(json.dumps(asdict(work)))
    host_bytes = _run([python, HERE / f"side_{script}.py", asked, answered], scratch)
    result = json.loads(answered.read_text())
    return result | {"host_bytes": host_bytes, "peak_gb": (result["device_bytes"] or host_bytes) / 1e9}


def _run(command: list[Any], scratch: Path, **variables: str) -> int:
    """The peak resident bytes. All processes of one command share a compilation cache, which starts empty."""
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:
        variables.setdefault("XLA_CLIENT_MEM_FRACTION", os.environ.get("XLA_CLIENT_MEM_FRACTION", "0.92"))
    variables |= {
        "JAX_COMPILATION_CACHE_DIR": str(scratch / "compilation"),
        # The torch sides use one GPU, so all do.
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
    }
    process = subprocess.Popen(command, env=os.environ | MALLOC | variables, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = code = os.waitstatus_to_exitcode(status)
    if code:
        raise Failed(f"{command[1].name} " + (f"ended with status {code}." if code > 0 else f"got signal {-code}."))
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
