import json
import shutil
from unittest.mock import MagicMock

import pytest

from grpo_jax import InputError
from grpo_jax.runs.arm_dir import ArmDir
from grpo_jax.training.tracking import WandbConfig, tracking


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    module = pytest.importorskip("wandb")
    yield module
    module.teardown()


def test_each_trained_arm_is_an_offline_run_with_its_metrics(wandb, audited, tmp_path):
    audited("study=opg", "wandb.project=audit")
    logs = [path.read_bytes() for path in sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))]
    assert sorted((b"grpo-standard" in log, b"grpo-oracle" in log) for log in logs) == [(False, True), (True, False)]
    assert all(log.count(b"logprob_gap") >= 2 and b"entropy" in log for log in logs)
    tables = [json.loads(path.read_bytes()) for path in tmp_path.glob("wandb/offline-run-*/files/media/table/*")]
    assert tables and all("response" in table["columns"] and len(table["data"]) == 4 for table in tables)


@pytest.fixture
def started(wandb, monkeypatch):
    """Starts tracking, and returns what W&B was asked for."""
    monkeypatch.setattr(wandb, "init", MagicMock())

    def start(folder=None, group="runs/a"):
        with tracking(
            WandbConfig(project="audit"), group=group, name="arm", folder=folder and ArmDir(folder), settings={}
        ):
            return wandb.init.call_args.kwargs

    return start


def test_an_arm_keeps_its_id_until_it_is_begun_anew(started, tmp_path):
    folder = tmp_path / "arm"
    ArmDir(folder).write_identity("model", {"rate": 1})
    ids = [started(folder)["id"]]
    assert started(folder)["id"] == started(folder.rename(tmp_path / "moved"))["id"] == ids[0]

    shutil.rmtree(tmp_path / "moved")
    for rate in (1, 2):
        ArmDir(folder).write_identity("model", {"rate": rate})
        ids.append(started(folder)["id"])
    (folder / "wandb.json").write_text('{"id": "cut')
    assert len({*ids, started(folder)["id"]}) == 4


def test_a_run_that_was_deleted_there_has_a_cure(started, wandb, tmp_path):
    ArmDir(tmp_path).write_identity("model", {})
    wandb.init.side_effect = wandb.Error("run was previously created and deleted")
    with pytest.raises(InputError, match=r"created and deleted.*delete .*wandb\.json"):
        started(tmp_path)


def test_long_groups_fit_and_stay_apart(started):
    groups = [started(group=f"/{disk}/{'étude/' * 40}gsm8k")["group"] for disk in "ab"]
    assert groups[0] != groups[1]
    assert all(len(group.encode()) <= 128 and group.endswith("étude/gsm8k") for group in groups)
    assert started(group="x" * 128)["group"] == "x" * 128


def test_without_the_extra_the_run_is_refused_at_once(refused, monkeypatch):
    monkeypatch.setattr("grpo_jax.training.tracking.find_spec", lambda _: None)
    assert "pip install wandb" in refused("wandb.project=audit")
