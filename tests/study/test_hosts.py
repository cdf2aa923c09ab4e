"""Several hosts: as stand-ins, and as two processes on loopback with one device each."""

import pickle
import socket
from contextlib import contextmanager

import pytest

from grpo_jax.runtime import hosts
from grpo_jax.runtime.storage import write_json
from tests import runs


def test_a_write_waits_for_no_host_and_only_the_first_acts_for_all(tmp_path, monkeypatch):
    exchanges = []

    def exchange(own):
        exchanges.append(own)
        return [pickle.dumps(("the first host's", None)), own]

    monkeypatch.setattr(hosts, "_hosts", hosts.Hosts(index=1, count=2, exchange=exchange))
    write_json(tmp_path / "own.json", 1)
    assert (tmp_path / "own.json").exists() and not exchanges
    assert hosts.on_first(lambda: write_json(tmp_path / "shared.json", 1)) == "the first host's"
    assert not (tmp_path / "shared.json").exists() and len(exchanges) == 2


@contextmanager
def two_hosts(arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        shared = [*arguments, "hardware.hosts=2", f"hardware.coordinator=127.0.0.1:{probe.getsockname()[1]}"]
    with (
        runs.launched(*shared, "hardware.host=0", JAX_NUM_CPU_DEVICES="1") as first,
        runs.launched(*shared, "hardware.host=1", JAX_NUM_CPU_DEVICES="1") as second,
    ):
        yield first, second


@pytest.mark.slow
def test_two_hosts_survive_a_loss_and_a_signal_and_report_as_one_does(command, small_run, tmp_path):
    # With two prompts a step each host has one, so at times all of one host's rewards are equal.
    flat_at_times = ["reward.function=tests.rewards:flat_for_even_answers", "train.prompts_per_step=2"]
    arguments = [*small_run, *flat_at_times, "study=opg", "train.steps=8", "checkpoint.every=2"]
    with two_hosts(arguments) as (first, second):
        runs.read_until(first, "grpo-standard  step 5")
        second.kill()
        assert first.wait(120) != 0
    with two_hosts(arguments) as (first, second):
        runs.read_until(first, "resuming from step")
        runs.read_until(first, "grpo-oracle  step 1")
        second.terminate()
        assert (first.wait(120), second.wait(120)) == (143, 143)
    with two_hosts(arguments) as processes:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
        assert [process.returncode for process in processes] == [0, 0], outputs
    assert "grpo-oracle: resuming" in outputs[0] and "grpo-oracle" not in outputs[1]

    command("train", *arguments, "hardware.devices=2", f"run_dir={tmp_path / 'one'}")
    assert runs.findings(tmp_path / "run") == runs.findings(tmp_path / "one")
    assert runs.rows(tmp_path / "run", "samples") == runs.rows(tmp_path / "one", "samples")
    assert 0.5 in [row["flat_groups"] for row in runs.rows(tmp_path / "run")]
