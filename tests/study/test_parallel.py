"""A study's jobs side by side, on this machine and through submitit."""

import json
import pickle
import re
import shutil
import signal
import time

import psutil
import pytest

from grpo_jax.cli import cluster
from grpo_jax.errors import Preempted
from grpo_jax.runtime import machines
from grpo_jax.study import parallel
from grpo_jax.study.presets import compose
from grpo_jax.study.schedule import Schedule, ScheduledJob
from grpo_jax.study.settings import EvaluateSettings, with_stress_tests
from grpo_jax.training import capacity
from tests import runs


@pytest.fixture
def qwen(real_data, tiny_model, tmp_path):
    """Returns a folder with the config of a Qwen2.5 of some size, and no weights."""

    def folder(size):
        model = shutil.copytree(
            tiny_model, tmp_path / size, ignore=lambda *_: ["model.safetensors"], dirs_exist_ok=True
        )
        (model / "config.json").write_text((real_data / "qwen2.5" / size / "config.json").read_text())
        return model

    return folder


@pytest.fixture
def planned(command, qwen):
    """Returns the devices of each job, and the hours of the whole, from a dry run on eight H100s."""

    def plan(size, *changes):
        model = qwen(size)
        data = ["data=arithmetic", "data.train_size=64", "data.test_size=64", "train.steps=1000"]
        arguments = ["+exp=oracle_math", "hardware=h100-8", f"model.path={model}", *data, "dry_run=true", *changes]
        printed = command("train", *arguments)
        devices = re.findall(r"^ +\d +[a-z-]+ +\d +(\d) ", printed, re.M)
        return "".join(devices), float(re.search(r"Time: about ([\d.]+) hours", printed)[1])

    return plan


def test_jobs_get_the_fewest_devices_that_they_fit_on_unless_more_would_lie_idle(planned):
    (apart, hours), (together, hours_together) = planned("3B"), planned("3B", "parallel=1")
    assert (apart, together) == ("1" * 7, "8" * 7) and hours <= 0.55 * hours_together
    assert planned("3B", "seeds=[0]")[0] == "444"
    assert planned("7B", "hydra/launcher=slurm")[0] == "1" + "4" * 6


def test_a_job_is_not_refused_because_another_would_not_fit_on_its_devices(audited, refused, monkeypatch):
    monkeypatch.setattr(capacity, "peak_bytes", lambda model, hardware, settings, algorithms: 1e18 * len(algorithms))
    assert "base: " in audited("only.arms=[base]") and "needs about" in refused("only.arms=[grpo-standard]")


def test_the_longest_job_that_fits_starts_first():
    sizes = [(1, 1.0), (2, 5.0), (2, 4.0), (1, 3.0)]
    jobs = [
        ScheduledJob(number=n, label="", arm="", seed=0, devices=devices, seconds=seconds, host_bytes=0)
        for n, (devices, seconds) in enumerate(sizes)
    ]
    schedule = Schedule(jobs=jobs, devices=3, at_once=3, platform="gpu")
    assert schedule.next_job(jobs, []) == jobs[1] and schedule.next_job(jobs[2:], jobs[1:2]) == jobs[3]
    assert schedule.seconds == 9


def test_only_a_machine_with_several_gpus_goes_side_by_side_unasked(monkeypatch):
    monkeypatch.setattr(machines, "find_spec", lambda _: True)
    monkeypatch.setenv("JAX_PLATFORMS", "")

    def goes(visible, **settings):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return parallel.runs_side_by_side(compose(settings))

    assert goes("2,5") and goes("", parallel=2)
    assert not (goes("2") or goes("2,5", parallel=1) or goes("2,5", **{"hardware.devices": 1}))


def test_settings_can_be_sent_to_another_process():
    for settings in (compose({"exp": "audit_quick"}), with_stress_tests(EvaluateSettings)()):
        assert pickle.loads(pickle.dumps(settings)) == settings


def test_a_job_that_runs_out_of_time_stops_before_it_is_requeued(monkeypatch):
    events, handlers = [], {number: signal.getsignal(number) for number in (signal.SIGUSR2, signal.SIGTERM)}
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    try:
        for number in handlers:
            signal.signal(signal.SIGUSR2, lambda *_: events.append("requeued"))
            with pytest.raises(Preempted), cluster.requeued_when_told():
                try:
                    signal.raise_signal(number)
                finally:
                    events.append("saved")
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert events == ["saved", "requeued", "saved"]


def at_the_gate(gate, count):
    deadline = time.monotonic() + 200
    while len(pids := [int(path.name) for path in gate.iterdir()]) < count:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return list(map(psutil.Process, pids))


@pytest.mark.slow
def test_after_a_kill_of_a_job_and_of_the_parent_the_records_are_those_of_one_process(
    command, small_run, tiny_model, tmp_path, undrawn
):
    arguments = [*small_run, "study=opg", "reward.function=tests.rewards:gated", "train.steps=4", "checkpoint.every=1"]
    (gate := tmp_path / "gate").mkdir()
    with runs.launched(*arguments, "hardware.devices=2", "parallel=2", GATE=str(gate)) as parent:
        first, second = at_the_gate(gate, 2)
        first.kill()
        runs.read_until(parent, "failed: its process was ended by signal 9")
        runs.read_until(parent, "base: ")
        assert second.is_running()
    while second.is_running() and second.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.05)
    printed = command("train", *arguments, "hardware.devices=2", "parallel=2")
    assert "2 jobs at once" in printed and "resuming from step" in printed and "Report: " in printed

    command("train", *arguments, f"run_dir={tmp_path / 'one'}")
    assert runs.findings(tmp_path / "run") == runs.findings(tmp_path / "one")
    for arm in ("grpo-standard", "grpo-oracle"):
        runs.assert_same_arm(tmp_path / "run", tmp_path / "one", tiny_model, arm)
    assert json.loads((tmp_path / "run" / "run.json").read_text())["config"]["hardware"]["devices"] == 2


@pytest.mark.slow
def test_one_command_submits_the_jobs_through_submitit_and_reports(command, small_run, tmp_path, undrawn):
    printed = command("train", *small_run, "hydra/launcher=submitit_local")
    assert "Submitting 2 jobs" in printed and "Report: " in printed
    assert set(runs.report(tmp_path / "run")["accuracy"]) == {"base", "grpo-standard"}


@pytest.mark.slow
def test_a_job_asks_slurm_for_its_own_resources_and_a_refusal_is_passed_on(qwen, refusal, write, tmp_path, monkeypatch):
    for name, script in {"squeue": "true", "srun": "true", "sbatch": "echo 'sbatch: error: no way' >&2; false"}.items():
        write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setattr(cluster, "POLL_SECONDS", 0.1)
    study = ["+exp=oracle_math", "data=arithmetic", f"model.path={qwen('7B')}", "only.arms=[grpo-oracle]"]
    launcher = ["hardware=h100-8", "hydra/launcher=slurm", "hydra.launcher.timeout_min=99"]
    message = refusal("train", *study, *launcher, f"run_dir={tmp_path / 'run'}", "--config-dir", tmp_path / "bin")
    assert "Not finished: grpo-oracle" in message and "no way" in message
    (script,) = (tmp_path / "run").rglob("*.sh")
    for line in ("--gpus-per-node=4", "--cpus-per-task=32", "--mem=126GB", "--time=99", "--requeue", "--array=0-2"):
        assert f"#SBATCH {line}" in script.read_text()
