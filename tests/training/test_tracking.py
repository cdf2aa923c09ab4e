import json

import pytest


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


def test_without_the_extra_the_run_is_refused_at_once(refused, monkeypatch):
    monkeypatch.setattr("grpo_jax.training.tracking.find_spec", lambda _: None)
    assert "pip install wandb" in refused("wandb.project=audit")
