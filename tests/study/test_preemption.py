"""Signals, kills and full disks lose no finished step and change no result."""

import os
import random
import resource
import signal
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import orbax.checkpoint as ocp
import pytest

from grpo_jax import InputError
from grpo_jax.runs.arm_dir import ArmDir
from grpo_jax.study.evaluator import Evaluator
from grpo_jax.training.checkpoints import CheckpointConfig, Checkpoints, TrainingProgress
from tests import runs, tiny

KILLS = int(os.environ.get("GRPO_JAX_TEST_KILLS", 3))


def saved_step(run_dir):
    return Checkpoints(runs.folder(run_dir)).progress().step


@pytest.mark.slow
def test_a_study_killed_at_random_moments_ends_as_an_undisturbed_one(command, small_run, tiny_model, tmp_path):
    # With a save at every step, one is under way at most moments.
    arguments = [*small_run, "study=opg", f"train.steps={3 * KILLS}", "checkpoint.every=1", "evaluation.curve_points=3"]
    command("train", *arguments, f"run_dir={tmp_path / 'whole'}")
    moments = random.Random(0)
    for _ in range(KILLS):
        with runs.launched(*arguments) as process:
            runs.read_until(process, "writing to")
            for _ in range(moments.choice([0, 1, 3, 5])):
                runs.read_until(process, "  step ")
            time.sleep(moments.uniform(0, 0.2))
            assert process.poll() is None
    command("train", *arguments)
    for arm in ("grpo-standard", "grpo-oracle"):
        runs.assert_same_arm(tmp_path / "run", tmp_path / "whole", tiny_model, arm)
    assert runs.findings(tmp_path / "run") == runs.findings(tmp_path / "whole")


@pytest.fixture
def ctrl_c():
    """A shell's background job would ignore it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    ("moment", "number", "through"),
    [
        ("in an update", signal.SIGTERM, "command"),
        ("in a curve's scoring", signal.SIGINT, "command"),
        ("between a step's updates", signal.SIGINT, "audit"),
    ],
)
def test_a_signal_saves_the_last_whole_step(
    moment, number, through, audited, refusal, small_run, tiny_model, tmp_path, monkeypatch, ctrl_c
):
    passes = 2 if moment == "between a step's updates" else 1
    arguments = [*small_run, "train.steps=4", "evaluation.curve_points=2", f"algo.passes={passes}"]
    owner, name = (Evaluator, "_score") if moment == "in a curve's scoring" else (tiny.Learner, "apply")
    original = getattr(owner, name)

    def signalled(first, *rest, **named):
        if named.get("step") == 2 or getattr(first, "updates", None) == 2 * passes - 1:
            assert (signal.getsignal(signal.SIGTERM) == signal.SIG_DFL) == (through == "audit")
            signal.pthread_kill(threading.main_thread().ident, number)
        return original(first, *rest, **named)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, signalled)
        if through == "audit":
            with pytest.raises(KeyboardInterrupt):
                audited(*arguments)
        else:
            cause = "Stopped by SIGTERM" if number == signal.SIGTERM else "Interrupted"
            assert f"{cause}. The last whole step is saved" in refusal("train", *arguments)
    assert saved_step(tmp_path / "run") == 2
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    audited(*arguments)
    audited(*arguments, f"run_dir={tmp_path / 'whole'}")
    runs.assert_same_arm(tmp_path / "run", tmp_path / "whole", tiny_model)


FAULTY = """
import os, sys
from tests.rewards import varying

def reward(completions, trainer_state, **kwargs):
    if trainer_state.global_step == 2:
        {fault}
    return varying(completions, [])
"""


@pytest.fixture
def faulty(write, tmp_path, monkeypatch):
    """Gives the arguments of a run whose reward does this in the third step."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def arguments(fault):
        sys.modules.pop("faulty", None)
        write("faulty.py", FAULTY.format(fault=fault))
        return ["reward.function=faulty:reward", "train.steps=3"]

    yield arguments
    sys.modules.pop("faulty", None)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("sys.exit()", "faulty:reward called sys.exit() at"), ("return [float('nan')] * len(completions)", "nan")],
)
def test_a_rewards_fault_is_named_and_loses_no_step(fault, message, faulty, audited, refused, tmp_path):
    assert message in refused(*faulty(fault))
    assert saved_step(tmp_path / "run") == 2
    mended = faulty("pass")
    assert "resuming from step 2" in audited(*mended)
    assert "rewards.reward.weight" in refused(*mended, "reward.accept_edits=true", "reward.weights=[2]")


@pytest.mark.slow
def test_a_reward_that_never_gives_way_is_left_behind(faulty, small_run, tmp_path):
    arguments = faulty("print('hanging'); import hashlib; hashlib.pbkdf2_hmac('sha1', b'', b'', 2**31 - 1)")
    with runs.launched(*small_run, *arguments, PYTHONPATH=f"{tmp_path}{os.pathsep}{Path.cwd()}") as process:
        runs.read_until(process, "hanging")
        time.sleep(0.5)
        process.terminate()
        assert process.wait(120) == 143 and "The last whole step is saved" in process.stdout.read()
    assert saved_step(tmp_path / "run") == 2


def test_an_export_to_a_full_disk_says_so_and_can_be_repeated(audited, command, refusal, tmp_path):
    audited()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        message = refusal("export", f"run_dir={tmp_path / 'run'}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot be written" in message and "File too large" in message
    assert "step 2 to" in command("export", f"run_dir={tmp_path / 'run'}")


@pytest.mark.parametrize("steps", [3, 6], ids=["the last save", "a save in the background"])
def test_a_save_that_fails_ends_the_run_and_spares_the_last_one(steps, audited, refused, tmp_path):
    audited()
    arguments, limits = (
        [f"train.steps={steps}", "checkpoint.every=3"],
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    audited(*arguments, f"run_dir={tmp_path / 'whole'}")
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))  # Room for the logs, but not for the weights.
    try:
        message = refused(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "checkpoints cannot be written: File too large." in message
    assert saved_step(tmp_path / "run") == 2
    assert "resuming from step 2" in audited(*arguments)
    assert runs.rows(tmp_path / "run") == runs.rows(tmp_path / "whole")
    assert [path.name for path in (runs.folder(tmp_path / "run") / "checkpoints").iterdir()] == [str(steps)]


def test_asking_after_a_failed_save_does_not_cost_the_last_good_one(tiny_model, tmp_path, monkeypatch):
    wait = ocp.AsyncCheckpointer.wait_until_finished

    def wait_late(checkpointer):  # So that the trainer is the first to look, ahead of the thread that tidies up.
        time.sleep(0.5 * (threading.current_thread() is not threading.main_thread()))
        wait(checkpointer)

    state, checkpoints = tiny.learner(tiny_model).state, Checkpoints(tmp_path, CheckpointConfig())
    checkpoints.save(state, TrainingProgress(step=1, micro_batch_tokens=128))
    checkpoints.close()
    monkeypatch.setattr(ocp.AsyncCheckpointer, "wait_until_finished", wait_late)
    checkpoints, limits = Checkpoints(tmp_path, CheckpointConfig()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        with pytest.raises(InputError, match="File too large"), closing(checkpoints):
            checkpoints.save(state, TrainingProgress(step=2, micro_batch_tokens=128))
            for _ in range(3000):
                checkpoints.check()
                time.sleep(0.01)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir() if path.name.isdigit()] == ["1"]


@pytest.mark.slow
def test_a_checkpoint_from_four_devices_goes_on_with_two_and_one(audited, tiny_model, tmp_path):
    for devices, steps in ((4, 1), (2, 2), (1, 3)):
        audited(f"hardware.devices={devices}", f"train.steps={steps}")
    audited("train.steps=3", f"run_dir={tmp_path / 'whole'}")
    assert runs.rows(tmp_path / "run", "samples") == runs.rows(tmp_path / "whole", "samples")
    tiny.assert_trees_close(*(runs.weights(tmp_path / name, tiny_model) for name in ("run", "whole")), 1e-3)


def test_milestones_are_kept_beside_the_latest_also_by_later_launches(audited, tmp_path):
    folder = ArmDir(runs.folder(tmp_path / "run"))
    audited("train.steps=4", "checkpoint.every=1", "checkpoint.keep_every=2")
    assert folder.saved_steps == [2, 4]
    audited("train.steps=5", "only.arms=[base]")
    audited("train.steps=7", "checkpoint.every=1")
    assert folder.saved_steps == [2, 4, 7]
