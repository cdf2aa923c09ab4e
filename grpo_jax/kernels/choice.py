"""Chooses a run's attention backends. A kernel is used only once it has won a trial on the user's own device.

Every host must ask the same questions in the same order.
"""

import json
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock

from grpo_jax.errors import InputError
from grpo_jax.kernels import backends, trial
from grpo_jax.kernels.interface import CacheBackend, CacheShape, HeadShape, StreamAttention
from grpo_jax.kernels.trial import TrialResult, Workload
from grpo_jax.runtime import hosts
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.runtime.storage import fingerprint, write_json

FORMAT_VERSION = 1
TRIALS = Path("~/.cache/grpo_jax/trials")
CRASHED = TrialResult(fault="an earlier launch ended during its trial")

_chosen: dict[tuple[str, str], str] = {}


def choose_stream_attention(hardware: Hardware, heads: HeadShape, lane: int | None) -> StreamAttention:
    def workload(name: str) -> Workload:
        assert lane
        attention, lanes = backends.stream_backend(name, hardware, lane), max(1, hardware.micro_batch_tokens // lane)
        return trial.stream_workload(attention, heads, lanes, lane, hardware.mesh.local_devices[0])

    name = _choose("attention", f"lanes of {lane} tokens", [asdict(heads), lane], hardware, workload)
    return backends.stream_backend(name, hardware, lane)


def choose_cache(hardware: Hardware, heads: HeadShape, shape: CacheShape, *, windows: bool = False) -> CacheBackend:
    def workload(name: str) -> Workload:
        return trial.cache_workload(
            backends.cache_backend(name, hardware, shape), heads, hardware.mesh.local_devices[0]
        )

    sizes = f"{shape.slots} slots of {shape.prompt_length} + {shape.own_length} tokens"
    hardware = with_window_support(hardware, shape) if windows else hardware
    name = _choose("decode_attention", sizes, [asdict(heads), asdict(shape)], hardware, workload)
    return backends.cache_backend(name, hardware, shape)


def with_window_support(hardware: Hardware, shape: CacheShape) -> Hardware:
    """Switches decoding to the plain backend if the preferred kernel has no sliding windows."""
    kernel = backends.cache_backend(preferred_backend("decode_attention", hardware), hardware, shape)
    return hardware if kernel.WINDOWS else replace(hardware, decode_attention=backends.PLAIN["decode_attention"])


def preferred_backend(key: str, hardware: Hardware) -> str:
    """Returns the backend that the settings name, or else the one that would be tried."""
    kernel = backends.KERNELS[key].get(hardware.target_platform) if hardware.dtype == "bfloat16" else None
    # Pallas can interpret its kernels on a CPU, and cuDNN cannot.
    return getattr(hardware, key) or (None if hardware.on_cpu and kernel == "cudnn" else kernel) or backends.PLAIN[key]


def _choose(key: str, sizes: str, shapes: list[Any], hardware: Hardware, workload: Callable[[str], Workload]) -> str:
    kernel, plain = preferred_backend(key, hardware), backends.PLAIN[key]
    if kernel == plain or getattr(hardware, key) or hardware.on_cpu:
        return kernel
    trial_key = fingerprint([key, kernel, hardware.device_kind, shapes])
    if known := _chosen.get((trial_key, str(hardware.run_dir))):
        return known
    path = TRIALS.expanduser() / f"{fingerprint([trial_key, _software(hardware)])}.json"
    results = hosts.on_each(lambda: _cached_trial(path, lambda: trial.compare(workload(kernel), workload(plain))))
    fault, speed = next((one.fault for one in results if one.fault), None), min(one.speed for one in results)
    name = plain if fault else kernel if speed > 1 else plain
    reason = f"{kernel} agrees with the plain backend, at {speed:.2f} times its speed"
    if hardware.run_dir and not fault:  # A fault may be mended, and the run is then free to take the kernel.
        record = hardware.run_dir / "kernels" / f"{key}-{trial_key}.json"
        kept = hosts.on_first(lambda: _first_choice_of_run(record, name))
        if kept != name and kept in (kernel, plain):
            name, reason = kept, "this run began with it"
    if fault:
        reason = f"{kernel} failed its trial, so this run will be slower: {fault}. Delete {path} to try it again"
    if hosts.is_first():
        print(f"{'Warning: ' * bool(fault)}hardware.{key}={name} for {sizes}: {reason}.", file=sys.stderr)
    _chosen[trial_key, str(hardware.run_dir)] = name
    return name


def _software(hardware: Hardware) -> list[str]:
    sources = [path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
    # The package's version would miss a cuDNN of the system's.
    cudnn = (
        getattr(jax._src.lib.cuda_versions, "cudnn_get_version", lambda: None)() if hardware.platform == "gpu" else None
    )
    return [jax.__version__, str(cudnn), hardware.mesh.local_devices[0].client.platform_version, *sources]


def _cached_trial(path: Path, run_trial: Callable[[], TrialResult]) -> TrialResult:
    """Runs a trial or reads its cached result. A kernel that kills the process leaves CRASHED, so it does so once."""

    def store(result: TrialResult) -> None:
        with suppress(InputError):  # Where the cache cannot be written, each launch has its own trial.
            write_json(path, {"format_version": FORMAT_VERSION, "verdict": asdict(result)})

    with ExitStack() as held:
        with suppress(OSError, ValueError, KeyError, TypeError):
            held.enter_context(FileLock(path.with_suffix(".lock")))
            return TrialResult(**json.loads(path.read_bytes())["verdict"])
        store(CRASHED)
        try:
            result = run_trial()
        except BaseException:
            with suppress(OSError):
                path.unlink()
            raise
        store(result)
        return result


def _first_choice_of_run(record: Path, name: str) -> str:
    """Returns the backend that the run recorded, or records `name`.

    Backends differ in their last bits, so a run stays with its first one however a later trial's timing falls.
    """
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        return json.loads(record.read_bytes())["form"]
    write_json(record, {"format_version": FORMAT_VERSION, "form": name})
    return name
