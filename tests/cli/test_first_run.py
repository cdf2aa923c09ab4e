"""What a machine with accelerators meets first, with stand-ins for them."""

import os
from types import SimpleNamespace

import jax
import pytest

from grpo_jax import InputError
from grpo_jax.runtime import hardware, machines, process, start
from grpo_jax.runtime.hardware import HardwareConfig, find_hardware

FRACTIONS = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")


@pytest.fixture
def gpus(monkeypatch):
    def install(kind, capability):
        memory = {"bytes_limit": 2**36}
        gpu = SimpleNamespace(platform="gpu", device_kind=kind, compute_capability=capability, memory_stats=memory.copy)
        monkeypatch.setattr(jax, "local_devices", lambda: [gpu] * 8)
        monkeypatch.setattr(hardware, "make_mesh", lambda *_, **__: None)

    return install


@pytest.mark.parametrize(
    ("kind", "capability", "dtype"),
    [
        ("Tesla T4", "7.5", "float32"),
        ("Tesla V100-SXM2-16GB", "7.0", "float32"),
        ("NVIDIA A100-SXM4-80GB", "8.0", "bfloat16"),
        ("NVIDIA B200", "10.0", "bfloat16"),
    ],
)
def test_bfloat16_is_the_default_only_where_the_gpu_has_it(kind, capability, dtype, gpus):
    gpus(kind, capability)
    assert find_hardware(HardwareConfig()).dtype == dtype


@pytest.mark.parametrize(
    ("kind", "own", "other"),
    [
        ("NVIDIA A100 80GB PCIe", "a100-8", "h100-8"),
        ("NVIDIA H100 NVL", "h100-8", "h200-8"),
        ("NVIDIA L4", "l4-8", "l4-4"),
    ],
)
def test_a_machine_is_known_by_its_chips_and_not_only_their_number(kind, own, other, gpus):
    gpus(kind, "9.0")
    assert find_hardware(HardwareConfig(machine=own)).device_kind == kind
    with pytest.raises(InputError, match=f"is {other}, but JAX sees 8 × {kind}"):
        find_hardware(HardwareConfig(machine=other))


@pytest.mark.parametrize(
    ("variables", "ids"),
    [
        ({"SLURM_NTASKS": "2", "SLURM_STEP_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": "4,5,6,7"}, [0, 1, 2, 3]),
        ({"SLURM_NTASKS": "2", "SLURM_NNODES": "2", "SLURM_GPUS_ON_NODE": "8"}, list(range(8))),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "1", "CUDA_VISIBLE_DEVICES": "0,1"}, [0, 1]),
        ({"SLURM_NTASKS": "16", "SLURM_STEP_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": "0,1"}, None),
        ({"SLURM_NTASKS": "2", "SLURM_NNODES": "2", "SLURM_GPUS_ON_NODE": "8", "JAX_LOCAL_DEVICE_IDS": "1"}, None),
    ],
)
def test_a_task_that_has_its_host_to_itself_takes_all_its_gpus(variables, ids, monkeypatch):
    def initialize(*_, local_device_ids, **__):
        raise SystemExit(local_device_ids)

    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    with pytest.raises(SystemExit) as stopped:
        start.start_runtime(HardwareConfig(hosts=2))
    assert stopped.value.code == ids


@pytest.mark.parametrize("given", [{}, *({name: "0.5"} for name in FRACTIONS)])
def test_the_share_of_gpu_memory_is_set_under_one_name_only(given, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(given))
    process.prepare_process()
    assert {name: os.environ[name] for name in FRACTIONS if name in os.environ} == (given or {FRACTIONS[0]: "0.92"})


@pytest.mark.parametrize(("plugin", "platforms", "tuned"), [(True, "", False), (True, "cpu", True), (False, "", True)])
def test_malloc_is_tuned_only_for_a_cpu(plugin, platforms, tuned, monkeypatch):
    calls = []
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    monkeypatch.setattr(machines, "find_spec", lambda _: plugin)
    monkeypatch.setattr(process.platform, "libc_ver", lambda: ("glibc", ""))
    monkeypatch.setattr(process.ctypes, "CDLL", lambda _: SimpleNamespace(mallopt=lambda *call: calls.append(call)))
    process.prepare_process()
    assert bool(calls) == tuned


@pytest.mark.parametrize("preset", ["h100-8", "v6e-16"])
def test_a_dry_run_needs_none_of_the_machine_that_it_names(preset, command, refusal, small_run, monkeypatch):
    monkeypatch.delattr(jax.distributed, "initialize")
    arguments = [f"hardware={preset}", *small_run, "hardware.devices=null", "dry_run=true"]
    assert "As separate jobs" in command("train", *arguments)
    assert "does not divide" in refusal("train", *arguments, "hardware.fsdp=3")
