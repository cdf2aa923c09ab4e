"""The status command, and the folders of a sweep."""

import json
import re
import shutil
from pathlib import Path

import pytest

from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime.locks import holding
from tests import runs

RELEASED = Path(__file__).parents[1] / "releases/0.1.0/run"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "run")


@pytest.fixture
def interrupted(run):
    """The standard arm has logged 10 of 100 steps and saved 2, and the oracle has not begun."""
    stored = json.loads((run / "run.json").read_text()) | {"steps": {"grpo-standard": 100, "grpo-oracle": 20}}
    stored["arms"].append(stored["arms"][-1] | {"name": "grpo-oracle", "role": "oracle"})
    (run / "run.json").write_text(json.dumps(stored))
    (runs.folder(run) / "result.json").unlink()
    rows = [json.dumps({"step": step, "step_seconds": 900 if step == 1 else 60}) for step in range(1, 11)]
    (runs.folder(run) / "metrics.jsonl").write_text("\n".join([*rows, '{"step": 11, "ste']))
    return run


def files(folder):
    return {path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


def test_it_says_what_is_done_running_and_left(interrupted, command):
    output = command("status", f"run_dir={interrupted}")
    assert re.search(r"grpo-standard/seed0 +stopped +2/100 +98.0 minutes +[\d.]+ KiB", output)
    assert re.search(r"grpo-oracle/seed0 +not begun +0/20 +20.0 minutes", output)
    assert "about 118.0 minutes" in output and "No launch is at work" in output
    with (
        holding(RunDir(interrupted).arm_lock("grpo-standard", 0)),
        holding(RunDir(interrupted).arm_lock("grpo-oracle", 0)),
    ):
        output = command("status", f"run_dir={interrupted.parent}")
    assert re.search(r"running +10/100 +90.0 minutes", output) and "waiting" in output and "No launch" not in output


def test_it_frees_the_chosen_checkpoints_and_nothing_else(run, command):
    before = files(run)
    assert "Every arm is finished" in command("status", f"run_dir={run}", "free=[grpo-standard/seed0]")
    assert before - files(run) == {path for path in before if runs.folder(run) / "checkpoints" in path.parents} != set()
    command("status", f"run_dir={run}", "free=[finished]")
    assert files(run) == {path for path in before if "checkpoints" not in path.relative_to(run).parts}


def test_it_frees_nothing_that_is_still_needed(interrupted, refusal):
    before = files(interrupted)
    assert "would lose steps" in refusal("status", f"run_dir={interrupted}", "free=[finished,grpo-standard]")
    assert "has no arm ../run" in refusal("status", f"run_dir={interrupted}", "free=[../run]")
    with holding(RunDir(interrupted).arm_lock("base", 0)):
        assert "A launch holds base/seed0" in refusal("status", f"run_dir={interrupted}", "free=[finished]")
    assert files(interrupted) == before


@pytest.fixture
def swept(command, tmp_path, monkeypatch):
    """Each job's folder and command."""
    jobs = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("grpo_jax.cli.study.launch_study", lambda settings, typed, _: jobs.append((settings, typed)))

    def sweep(*arguments):
        jobs.clear()
        command("train", *arguments)
        return [(settings.run_dir, typed[3:]) for settings, typed in jobs]

    return sweep


def test_each_job_of_a_sweep_has_a_folder_and_a_command_of_its_own(swept):
    jobs = swept("-m", "run_dir=rates/", "algo=grpo,dapo", "seeds=[0,1]", "model.path=a/b,a_b")
    assert len({folder for folder, _ in jobs}) == 4 and jobs[3][0] == "rates/algo-dapo+model.path-a_b"
    assert swept(*jobs[0][1])[0][0] == jobs[0][0] and "seeds=[0,1]" in jobs[0][1]


def test_the_parts_of_one_study_share_a_folder_and_the_users_own_names_stand(swept):
    assert [folder for folder, _ in swept("-m", "run_dir=one", "only.job=range(2)")] == ["one", "one"]
    assert [folder for folder, _ in swept("-m", "run_dir=${algo.name}", "algo=grpo,dapo")] == ["grpo", "dapo"]
