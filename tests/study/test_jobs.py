"""A study as separate jobs, and a run folder in a bucket."""

import json
import time

import pytest
from upath import UPath

from grpo_jax import InputError
from grpo_jax.runtime import locks
from grpo_jax.runtime.storage import fingerprint
from grpo_jax.study.worker import JobRunner
from grpo_jax.training.checkpoints import Checkpoints
from tests import runs


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    """fsspec's memory stands in for a bucket. Orbax cannot write there, so checkpoints go to a disk."""
    monkeypatch.setattr("grpo_jax.runtime.storage.BUCKETS", ("memory://",))
    monkeypatch.setattr(locks, "POLL_SECONDS", 0.01)

    def on_disk(folder):
        return tmp_path / fingerprint(str(folder))

    for module in ("grpo_jax.training.trainer", "grpo_jax.study.launch"):
        monkeypatch.setattr(f"{module}.Checkpoints", lambda folder, *config: Checkpoints(on_disk(folder), *config))
    return UPath(f"memory://bucket/{tmp_path.name}")


def test_separate_jobs_give_the_plain_runs_report(audited, tmp_path):
    arguments, run_dir = ["study=opg", "seeds=[0,1]"], tmp_path / "run"
    assert "only.job=0 to 4" in audited(*arguments, "dry_run=true")
    assert "Left to other jobs: base, grpo-standard seed 0" in audited(*arguments, "only.job=4")
    audited(*arguments, "only.arms=[grpo-standard]")
    assert not (run_dir / "report.json").exists()
    audited(*arguments, "only.seeds=[0]")
    audited(*arguments, f"run_dir={tmp_path / 'plain'}")
    assert runs.findings(run_dir) == runs.findings(tmp_path / "plain")
    assert "only" not in (run_dir / "run.json").read_text().replace("splits_only", "")


def test_more_steps_for_one_job_outdate_the_other_arms(audited, command, tmp_path):
    audited("study=opg")
    assert "Left to other" in audited("study=opg", "train.steps=3", "only.arms=[grpo-oracle]")
    command("report", f"run_dir={tmp_path / 'run'}")
    assert runs.report(tmp_path / "run")["missing"] == {"grpo-standard": [0]}


def test_jobs_with_different_settings_get_no_report(audited, refused, tmp_path, monkeypatch):
    def after_a_rival(*arguments):
        monkeypatch.setattr(JobRunner, "do", do)
        audited("study=opg", "only.arms=[grpo-oracle]", "train.learning_rate=0.5")
        do(*arguments)

    do = JobRunner.do
    monkeypatch.setattr(JobRunner, "do", after_a_rival)
    assert "learning_rate was 0.5" in refused("study=opg", "only.arms=[base,grpo-standard]")
    assert not (tmp_path / "run" / "report.json").exists()


def test_hydras_launcher_runs_the_jobs(command, small_run, tmp_path):
    command("train", "-m", *small_run, "only.job=range(2)", f"hydra.sweep.dir={tmp_path / 'sweep'}")
    assert set(runs.report(tmp_path / "run")["accuracy"]) == {"base", "grpo-standard"}
    assert runs.report(tmp_path / "run")["command"] == ["python", "-m", "grpo_jax.train", *small_run]


@pytest.mark.parametrize(
    ("argument", "message"),
    [("only.job=2", "from 0 to 1"), ("only.arms=[oracle]", "grpo-standard"), ("only.seeds=[3]", "It has [0]")],
)
def test_a_filter_that_matches_nothing_is_refused(argument, message, refused, tmp_path):
    assert "leave no arm" in refused("seeds=[0,1]", "only.arms=[base]", "only.seeds=[1]")
    assert message in refused(argument)
    assert not (tmp_path / "run").exists()


def test_two_launches_cannot_write_one_arm_but_can_write_two(audited, refused, tmp_path):
    with locks.holding(tmp_path / "run" / "locks" / "grpo-standard-seed0.lock"):
        assert "Another launch is working on grpo-standard" in refused()
        assert not runs.folder(tmp_path / "run").exists()
        audited("only.arms=[base]")
    assert "base: already finished" in audited()


def test_a_run_in_a_bucket_gives_the_same_files(bucket, audited, command, tmp_path):
    for run_dir in (bucket, tmp_path / "disk"):
        audited(f"run_dir={run_dir}")
        audited(f"run_dir={run_dir}", "train.steps=3")
    command("report", f"run_dir={bucket}")
    assert runs.findings(bucket) == runs.findings(tmp_path / "disk")
    assert runs.rows(bucket) == runs.rows(tmp_path / "disk")
    assert list((runs.folder(bucket) / "tensorboard").iterdir())
    assert not list(bucket.glob("locks/*"))


def test_a_lease_is_renewed_while_held_and_lapses_when_its_holder_is_gone(bucket, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 2)
    path = bucket / "arm.lock"
    with locks.holding(path):
        first = path.read_bytes()
        while path.read_bytes() == first:
            time.sleep(0.05)
        with pytest.raises(InputError, match="taken"), locks.holding(path, refusal="taken"):
            pass
    path.write_text(json.dumps({"owner": "killed", "until": time.time() + 0.1}))
    with locks.holding(path):
        assert json.loads(path.read_bytes())["owner"] != "killed"
