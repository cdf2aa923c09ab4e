"""Run folders that releases wrote. Never edit one: a release that changes a format adds its own."""

import json
import shutil
from pathlib import Path

import pytest

from tests import runs, tiny

RELEASES = Path(__file__).parent / "releases"


@pytest.fixture(params=sorted(path.name for path in RELEASES.iterdir()))
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASES / request.param, tmp_path / "copy"))
    return Path("run")


def assert_within(old, new, where="report"):
    """A later report may say more."""
    if isinstance(old, dict):
        for key in old:
            assert_within(old[key], new[key], f"{where}.{key}")
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_within(*pair, where)
    elif not isinstance(old, str):
        assert new == pytest.approx(old, abs=1e-6), where


def test_its_report_is_rebuilt_with_the_same_figures(stored, command):
    old = runs.report(stored)
    del old["verdict"]  # Its words follow today's rule.
    command("report", f"run_dir={stored}")
    assert_within(old, runs.report(stored))


def test_it_is_exported_and_trained_on(stored, command):
    arguments, rows = json.loads((stored / "run.json").read_text())["command"][3:], runs.rows(stored)
    assert "step 2 to" in command("export", f"run_dir={stored}")
    assert " step " not in command("train", *arguments)
    assert "resuming from step 2" in command("train", *arguments, "train.steps=3", "only.arms=[grpo-standard]")
    assert runs.rows(stored)[:2] == rows and len(runs.rows(stored)) == 3
    assert {json.loads(path.read_text())["scoring"]["grader"] for path in stored.rglob("result.json")} == {"1"}


@pytest.mark.parametrize("stored", ["0.1.0-bfloat16"], indirect=True)
def test_masters_that_began_without_offsets_go_on_and_are_exported_as_they_were(stored, command):
    command("export", f"run_dir={stored}", "out=masters", "dtype=float32")
    tiny.assert_trees_close(tiny.decoder("masters"), runs.weights(stored, "model"), 0)
    command("train", *json.loads((stored / "run.json").read_text())["command"][3:], "train.steps=3")
    # What that release itself gave for the third step.
    assert runs.rows(stored)[2]["kl"] == pytest.approx(0.1891, rel=0.05)
