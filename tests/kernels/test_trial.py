"""The trial, on a CPU that is called a GPU."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from grpo_jax.kernels import backends, choice, gpu, plain, trial
from grpo_jax.kernels.interface import CacheShape, HeadShape
from grpo_jax.kernels.trial import TrialResult
from grpo_jax.runtime import hosts
from tests import tiny

HEADS = HeadShape(heads=4, kv_heads=2, dim=16, dtype="bfloat16")
SHAPE = CacheShape(slots=6, prompts=2, samples=2, prompt_length=64, own_length=64)


@pytest.fixture
def launch(monkeypatch, tmp_path):
    """Each call is a new process, whose trials end as `outcome` says. It returns the backend of the cache."""
    monkeypatch.setattr(choice, "TRIALS", tmp_path / "trials")
    hardware = replace(tiny.hardware(dtype="bfloat16"), platform="gpu", target_platform="gpu")

    def choose(outcome=None, run="run", **changes):
        monkeypatch.setattr(choice, "_chosen", {})
        if outcome:
            monkeypatch.setattr(trial, "compare", lambda *_: outcome() if callable(outcome) else outcome)
        return type(choice.choose_cache(replace(hardware, run_dir=tmp_path / run, **changes), HEADS, SHAPE))

    return choose


def never():
    raise AssertionError("no trial was due")


def test_a_right_kernel_agrees_and_one_that_rounds_its_sums_or_drops_its_mask_does_not(cudnn_stand_in):
    @dataclass(frozen=True)
    class Rounding(plain.DenseCache):
        def attend_part(self, *arguments):
            output, mass = super().attend_part(*arguments)
            return output, mass.astype(jnp.bfloat16).view(jnp.uint16).view(jnp.bfloat16).astype(jnp.float32)

    hardware = tiny.hardware(emulate="gpu", dtype="bfloat16")
    device = hardware.mesh.local_devices[0]
    dense, right, wrong = (
        trial.cache_workload(backend(SHAPE, "uint16"), HEADS, device)
        for backend in (plain.DenseCache, gpu.CudnnCache, Rounding)
    )
    assert trial.compare(right, dense).speed > 0
    assert "differ from the plain backend's" in trial.compare(wrong, dense).fault
    blockwise, cudnn = (backends.stream_backend(name, hardware, 128) for name in ("blockwise", "cudnn"))

    def causal(q, k, v, reach):
        return cudnn(q, k, v, jnp.full_like(reach, 256))

    expected, right, wrong = (
        trial.stream_workload(backend, HEADS, 2, 128, device) for backend in (blockwise, cudnn, causal)
    )
    assert trial.compare(right, expected).speed > 0
    assert "differ from the plain backend's" in trial.compare(wrong, expected).fault
    assert trial.compare(lambda: [np.ones(2), np.full(2, np.nan)], lambda: [np.ones(2)] * 2).fault


def test_a_kernel_that_cannot_run_costs_a_warning(launch, capsys):
    assert launch() is plain.DenseCache
    warning = capsys.readouterr().err
    assert "Warning: hardware.decode_attention=plain for 6 slots" in warning
    Path(re.search("Delete (.*) to try it again", warning)[1]).unlink()
    assert launch(TrialResult(speed=2.0)) is gpu.CudnnCache


@pytest.mark.parametrize(("speed", "backend"), [(1.5, gpu.CudnnCache), (0.9, plain.DenseCache)])
def test_the_faster_backend_is_taken_printed_and_cached(speed, backend, launch, capsys):
    assert launch(TrialResult(speed=speed)) is backend
    assert f"at {speed:.2f} times its speed" in capsys.readouterr().err
    assert launch(never, run="another") is backend


def test_a_run_keeps_its_first_backend_unless_that_now_fails(launch, monkeypatch, tmp_path):
    assert launch(TrialResult(speed=1.1)) is gpu.CudnnCache
    (record,) = (tmp_path / "run" / "kernels").iterdir()
    assert json.loads(record.read_text()) == {"format_version": 1, "form": "cudnn"}
    for verdict, backend in (
        (TrialResult(speed=0.9), gpu.CudnnCache),
        (TrialResult(fault="no cuDNN"), plain.DenseCache),
    ):
        monkeypatch.setattr(choice, "TRIALS", tmp_path / str(verdict.speed))
        assert launch(verdict) is backend


def test_a_trial_that_killed_its_process_is_not_repeated_but_an_interrupted_one_is(launch, tmp_path, capsys):
    left = {}

    def interrupted():
        left.update({path: path.read_bytes() for path in (tmp_path / "trials").glob("*.json")})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        launch(interrupted)
    assert launch(TrialResult(speed=2.0)) is gpu.CudnnCache
    for path, content in left.items():
        path.write_bytes(content)
    assert launch(never) is plain.DenseCache
    assert "an earlier launch ended during its trial" in capsys.readouterr().err


def test_a_fault_on_one_host_decides_for_all(launch, monkeypatch):
    monkeypatch.setattr(hosts, "on_each", lambda action: [action(), TrialResult(fault="an old driver")])
    assert launch(TrialResult(speed=2.0)) is plain.DenseCache


def test_a_named_backend_and_float32_need_no_trial_and_a_trial_needs_no_cache(launch, monkeypatch, tmp_path):
    assert launch(never, decode_attention="cudnn") is gpu.CudnnCache
    assert launch(never, dtype="float32") is plain.DenseCache
    (tmp_path / "file").touch()
    monkeypatch.setattr(choice, "TRIALS", tmp_path / "file" / "trials")
    assert launch(TrialResult(speed=2.0)) is gpu.CudnnCache
