"""Run folders that releases wrote. Never edit one: a release that changes a format adds its own."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

import grpo_jax
from tests import runs, tiny

RELEASES = Path(__file__).parent / "releases"
STUDIES = ["0.1.0/run", "0.1.0-bfloat16/run", "f44348a/run"]
# What reports no longer say, on purpose.
DROPPED = {"report.opg.grpo.needs", "report.opg.external.needs"}
# An inconclusive verdict now has one reason and one next step. Where one seed is not that reason, it is a caveat.
REWORDED = {
    "f44348a/run": {"report.verdict.grpo.reasons", "report.verdict.grpo.next_steps", "report.caveats"},
    "f44348a/crossfit": {"report.verdict.grpo.next_steps"},
}


@pytest.fixture
def stored(request, tmp_path, monkeypatch, undrawn):
    release, name = request.param.split("/")
    monkeypatch.chdir(shutil.copytree(RELEASES / release, tmp_path / "copy"))
    monkeypatch.syspath_prepend(tmp_path / "copy")
    return Path(name)


def arguments_of(run_dir):
    return json.loads((run_dir / "run.json").read_text())["command"][3:]


def assert_within(old, new, where="report", *, words=True, exempt=DROPPED):
    """A later report may say more."""
    if isinstance(old, dict):
        for key in (key for key in old if f"{where}.{key}" not in exempt):
            assert_within(old[key], new[key], f"{where}.{key}", words=words, exempt=exempt)
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_within(*pair, where, words=words, exempt=exempt)
    elif words or not isinstance(old, str):
        assert new == pytest.approx(old, abs=1e-6), where


@pytest.mark.parametrize("stored", [*STUDIES, "f44348a/crossfit", "f44348a/imported"], indirect=True)
def test_its_report_is_rebuilt_word_for_word_with_its_verdict(stored, command, request):
    own, later = runs.report(stored), Path("report-at-f44348a.json")
    command("report", f"run_dir={stored}", *["report.examples=2"] * (stored.name == "imported"))
    exempt = DROPPED | REWORDED.get(request.node.callspec.params["stored"], set())
    assert_within(json.loads(later.read_text()) if later.exists() else own, runs.report(stored), exempt=exempt)
    figures = {key: own[key] for key in own if key != "verdict"}
    assert_within(figures, runs.report(stored), words=False, exempt=exempt)


@pytest.mark.parametrize("stored", [*STUDIES, "f44348a/crossfit"], indirect=True)
def test_its_own_command_finds_every_arm_finished(stored, command):
    old = runs.report(stored)
    assert " step " not in command("train", *arguments_of(stored)).partition("test problems\n")[0]
    assert "Every arm is finished" in command("status", f"run_dir={stored}")
    assert_within({key: old[key] for key in ("accuracy", "gain")}, runs.report(stored))


@pytest.mark.parametrize("stored", STUDIES, indirect=True)
def test_it_is_exported_and_trained_on(stored, command):
    arguments, rows = arguments_of(stored), runs.rows(stored)
    assert "step 2 to" in command("export", f"run_dir={stored}")
    assert "resuming from step 2" in command("train", *arguments, "train.steps=3", "only.arms=[grpo-standard]")
    assert runs.rows(stored)[:2] == rows and len(runs.rows(stored)) == 3


@pytest.mark.parametrize("stored", ["f44348a/trainer"], indirect=True)
def test_a_trainers_folder_is_read_and_trained_on(stored, command):
    assert "step 2 to" in command("export", f"run_dir={stored}") and "2/?" in command("status", f"run_dir={stored}")
    rows = [{"prompt": f"Count to {n}.", "chat_template_kwargs": {"enable_thinking": False}} for n in range(4)]
    settings = {"train.steps": 3, "train.prompts_per_step": 2, "algo.group_size": 2, "sampling.max_new_tokens": 4}
    settings |= {"lora.rank": 2, "hardware.dtype": "float32", "hardware.devices": 1}
    reward = runpy.run_path("task.py")["length"]
    trainer = grpo_jax.Trainer("model", rows, rewards=[reward], settings=settings, run_dir=stored)
    assert [row["step"] for row in trainer.steps()] == [3]


@pytest.mark.parametrize("stored", ["0.1.0-bfloat16/run"], indirect=True)
def test_masters_that_began_without_offsets_go_on_and_are_exported_as_they_were(stored, command):
    command("export", f"run_dir={stored}", "out=masters", "dtype=float32")
    tiny.assert_trees_close(tiny.decoder("masters"), runs.weights(stored, "model"), 0)
    command("train", *arguments_of(stored), "train.steps=3")
    # What that release itself gave for the third step.
    assert runs.rows(stored)[2]["kl"] == pytest.approx(0.1891, rel=0.05)
