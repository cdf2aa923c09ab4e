"""Builds the C++ kernels beside this file for the processor at hand, once, and hands them to XLA."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
import threading
import warnings
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import jaxlib
from jax.typing import DTypeLike

from grpo_jax.runtime.sharding import compiling_for_cpu

SWITCH = "GRPO_JAX_CPU_KERNELS"
SOURCES = Path(__file__).parent
BUILT = Path("~/.cache/grpo_jax/kernels")
TYPES = frozenset({"float32", "bfloat16"})
KERNELS = ("product", "paged_attention", "stream_attention", "stream_attention_gradient")
FLAGS = ("-std=c++17", "-O2", "-ffp-contract=fast", "-DNDEBUG", "-fno-semantic-interposition", "-shared", "-fPIC")
_loading = threading.Lock()  # Replicas trace their programs at the same time.


def has_kernels(dtype: DTypeLike = jnp.float32) -> bool:
    """Whether the program that is being traced can use the kernels, with products in `dtype`."""
    if not compiling_for_cpu() or jnp.dtype(dtype).name not in TYPES:
        return False
    with _loading:
        return _load()


@cache
def _load() -> bool:
    """Builds and registers the kernels, and returns whether that worked."""
    if os.environ.get(SWITCH) == "0" or (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return False
    name, *options = shlex.split(os.environ.get("CXX") or "c++")
    compiler = [name, "-march=native", *FLAGS, *options]
    try:
        macros = _run([*compiler, "-dM", "-E", "-x", "c++", os.devnull])
        library = ctypes.CDLL(str(_built(compiler, macros)))
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        complaints = [line for line in getattr(error, "stderr", "").splitlines() if "error" in line]
        warnings.warn(
            f"The CPU kernels could not be built, so this run will be slower: {[*complaints, error][0]!s}. "
            f"Install g++ or name a compiler in CXX; or set {SWITCH}=0 to do without them.",
            stacklevel=1,
        )
        return False
    for kernel in KERNELS:
        jax.ffi.register_ffi_target(f"grpo_jax_{kernel}", jax.ffi.pycapsule(library[f"grpo_jax_{kernel}"]))
    return True


def _built(compiler: list[str], macros: str) -> Path:
    sources = sorted([*SOURCES.glob("*.cc"), *SOURCES.glob("*.h")])
    described = [*compiler, *sorted(macros.splitlines()), jaxlib.__version__, *(path.read_bytes() for path in sources)]
    folder = BUILT.expanduser() / hashlib.sha256(repr(described).encode()).hexdigest()
    # A library is named by its own hash. Loading one that is damaged can kill the process.
    if whole := [library for library in folder.glob("*.so") if library.stem == _digest(library)]:
        return whole[0]
    print("Building the CPU kernels for this processor. It takes some seconds, once.", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        fresh = Path(scratch) / "kernels.so"  # Other processes may be building it too.
        _run([*compiler, "-isystem", jax.ffi.include_dir(), str(SOURCES / "kernels.cc"), "-o", str(fresh)])
        return fresh.replace(folder / f"{_digest(fresh)}.so")


def _digest(library: Path) -> str:
    return hashlib.sha256(library.read_bytes()).hexdigest()


def _run(command: list[str]) -> str:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout
