import os
import subprocess
import sys

import pytest

from grpo_jax.training.order import draw
from tests import runs
from tests.checkpoints import CONFIGS, random_tensors, write_checkpoint


def test_a_killed_run_goes_on_as_if_undisturbed(audited, small_run, tiny_model, tmp_path):
    arguments = [
        *small_run,
        "train.steps=6",
        "checkpoint.every=3",
        "train.schedule=cosine",
        "evaluation.curve_points=3",
    ]
    death = {"DIE_AT_CALL": "5", "DIE_ONCE_SAVED": str(runs.folder(tmp_path / "run") / "checkpoints" / "3")}
    killed = subprocess.run([sys.executable, "-m", "grpo_jax.train", *arguments], env=os.environ | death)
    assert killed.returncode == 9 and len(runs.rows(tmp_path / "run")) == 4
    with (runs.folder(tmp_path / "run") / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 5, "rew')

    assert "resuming from step 3" in audited(*arguments)
    audited(*arguments, f"run_dir={tmp_path / 'whole'}")
    runs.assert_same_arm(tmp_path / "run", tmp_path / "whole", tiny_model)
    # Were the restored weights the reference, the KL would start again from 0.
    assert runs.rows(tmp_path / "run")[3]["kl"] > 0.01


def test_a_finished_run_can_be_given_more_steps_but_not_fewer(audited, refused, tiny_model, tmp_path):
    audited()
    audited("train.steps=4")
    audited("train.steps=4", "evaluation.curve_points=2", f"run_dir={tmp_path / 'whole'}")
    runs.assert_same_arm(tmp_path / "run", tmp_path / "whole", tiny_model)
    assert "already trained for 4 steps" in refused()


def test_the_last_step_is_saved_whatever_the_interval(audited, tmp_path):
    audited("train.steps=13", "checkpoint.every=10", "checkpoint.keep=2")
    assert sorted(path.name for path in (runs.folder(tmp_path / "run") / "checkpoints").iterdir()) == ["10", "13"]


def test_a_folder_is_refused_with_other_settings_and_left_as_it_was(audited, refused, tmp_path):
    audited()
    other = write_checkpoint(tmp_path / "other", tensors=random_tensors(CONFIGS["qwen2-tied"], seed=1))
    before = {path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()}
    for changes, named in [
        ([f"model.path={other}"], "model.weights"),
        ([f"model.path={other}", "seeds=[5]"], "model.weights"),
        (["data.train_size=9"], "training problems"),
        (["data.train_size=9", "seeds=[5]"], "training problems"),
        (["hardware.dtype=bfloat16"], "dtype was 'float32'"),
        (["data.seed=1"], "test problems"),
        (["train.learning_rate=0.5"], "train.learning_rate was 0.01 and is now 0.5"),
        (["prompt.reply_start=So"], "prompt.reply_start"),
        (["algo=rloo"], "algo.surrogate"),
    ]:
        assert named in refused(*changes)
    assert before == {path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()}


@pytest.mark.parametrize("size", [1, 3, 10])
def test_each_epoch_holds_every_problem_once_wherever_the_steps_fall(size):
    order = [index for cursor in range(0, 60, 4) for index in draw(4, cursor=cursor, size=size, seed=1)]
    assert all(sorted(order[start : start + size]) == list(range(size)) for start in range(0, 60, size))
    assert size < 10 or order[:10] != order[10:20]


def test_an_interrupted_extension_is_not_reported_as_finished(
    audited, command, refusal, small_run, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    audited("study=opg")
    monkeypatch.setattr("grpo_jax.study.arms.Worker.do", interrupt)
    assert "Interrupted" in refusal("train", *small_run, "study=opg", "train.steps=4")
    command("report", f"run_dir={tmp_path / 'run'}")
    assert runs.report(tmp_path / "run")["missing"] == {"grpo-standard": [0], "grpo-oracle": [0]}


def test_a_finished_arm_needs_no_checkpoint(audited, refusal, tmp_path):
    audited("checkpoint.keep_finished=false")
    assert not (runs.folder(tmp_path / "run") / "checkpoints").exists()
    assert audited().count("already finished") == 2
    assert "has no checkpoint" in refusal("export", f"run_dir={tmp_path / 'run'}")
