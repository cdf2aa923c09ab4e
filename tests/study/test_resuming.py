import json
import os
import shutil
import subprocess
import sys

import pytest

from grpo_jax.models.decoder import Decoder
from grpo_jax.models.source import ModelFiles
from grpo_jax.study.evaluator import Evaluator
from grpo_jax.training.checkpoints import Checkpoints
from grpo_jax.training.grpo import GRPO
from grpo_jax.training.step import draw
from tests import runs, tiny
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
    stopping = write_checkpoint(tmp_path / "stopping")
    (stopping / "generation_config.json").write_text(json.dumps({"eos_token_id": [258, 5]}))
    before = {path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()}
    for changes, named in [
        ([f"model.path={other}"], "model.weights"),
        ([f"model.path={other}", "seeds=[5]"], "model.weights"),
        (["data.train_size=9"], "training problems"),
        (["data.train_size=9", "seeds=[5]"], "training problems"),
        (["hardware.dtype=bfloat16"], "hardware.dtype was 'float32'"),
        (["sampling.max_new_tokens=5"], "settings: sampling.max_new_tokens was 4 and is now 5. "),
        ([f"model.path={stopping}"], "stop ids was [258] and is now [258, 5]"),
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
    monkeypatch.setattr("grpo_jax.study.worker.JobRunner.do", interrupt)
    assert "Interrupted" in refusal("train", *small_run, "study=opg", "train.steps=4")
    command("report", f"run_dir={tmp_path / 'run'}")
    assert runs.report(tmp_path / "run")["missing"] == {"grpo-standard": [0], "grpo-oracle": [0]}


def test_an_arm_with_no_checkpoint_says_that_it_begins_again_and_keeps_its_records(
    audited, command, tiny_model, tmp_path, monkeypatch, capsys
):
    def interrupting(evaluator, decoder, arm, test, step):
        if arm.label in interrupted:
            interrupted.remove(arm.label)
            raise KeyboardInterrupt
        return score_test(evaluator, decoder, arm, test, step)

    run, more = tmp_path / "run", ["study=opg", "train.steps=3"]
    audited("study=opg", "checkpoint.keep_finished=false")
    old, logs = runs.findings(run), (runs.folder(run) / "metrics.jsonl").read_bytes()
    score_test, interrupted = Evaluator.score_test, ["grpo-standard", "grpo-oracle"]
    monkeypatch.setattr(Evaluator, "score_test", interrupting)
    with pytest.raises(KeyboardInterrupt):
        audited(*more)
    assert "grpo-oracle has no checkpoint" in capsys.readouterr().out.partition("step 1/3")[0]
    command("report", f"run_dir={run}")
    assert runs.findings(run)["arms"] == old["arms"]
    assert (runs.folder(run) / "earlier/metrics.jsonl").read_bytes() == logs

    with pytest.raises(KeyboardInterrupt):
        audited(*more)
    command("report", f"run_dir={run}")
    assert runs.report(run)["missing"] == {"grpo-oracle": [0]}
    assert not (runs.folder(run) / "earlier").exists() and not runs.rows(run, "curve")


def test_a_damaged_checkpoint_is_passed_over_or_refused(audited, refused, refusal, tiny_model, tmp_path):
    def zero_4_kb(step):
        file = max(folder.glob(f"checkpoints/{step}/weights/*/d/*"), key=lambda path: path.stat().st_size)
        with file.open("r+b") as opened:
            opened.seek(file.stat().st_size // 2 - 2048)
            opened.write(bytes(4096))

    run, folder, kept = tmp_path / "run", runs.folder(tmp_path / "run"), ["checkpoint.every=1", "checkpoint.keep=2"]
    audited(*kept)
    shutil.copytree(run, tmp_path / "whole")
    zero_4_kb(2)
    assert "checkpoints/2 is damaged" in refusal("export", f"run_dir={run}")
    output = audited(*kept, "train.steps=3")
    assert "damaged_checkpoints/2" in output and "resuming from step 1" in output
    audited(*kept, "train.steps=3", "evaluation.curve_points=1", f"run_dir={tmp_path / 'whole'}")
    assert runs.rows(run) == runs.rows(tmp_path / "whole")
    tiny.assert_trees_close(runs.weights(run, tiny_model), runs.weights(tmp_path / "whole", tiny_model), 0)
    zero_4_kb(2), zero_4_kb(3)
    assert "checkpoints/3 is damaged" in refused(*kept, "train.steps=4")
    assert sorted(path.name for path in (folder / "checkpoints").iterdir()) == ["2", "3"]


def damage(folder, step):
    (folder / f"checkpoints/{step}/progress/metadata").write_text("{")


@pytest.mark.parametrize(("last", "resumed"), [(1, "step 1/4"), (3, "resuming from step 2")])
def test_an_unfinished_run_survives_one_damaged_checkpoint(last, resumed, audited, tiny_model, tmp_path, monkeypatch):
    def interrupting(algorithm, learner, number, cursor):
        if number > last:
            raise KeyboardInterrupt
        return step(algorithm, learner, number, cursor)

    arguments, step = ["train.steps=4", "checkpoint.every=1"], GRPO.step
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(GRPO, "step", interrupting)
        audited(*arguments)
    damage(runs.folder(tmp_path / "run"), last)
    assert resumed in audited(*arguments).partition("is passed over")[2]
    audited(*arguments, f"run_dir={tmp_path / 'whole'}")
    runs.assert_same_arm(tmp_path / "run", tmp_path / "whole", tiny_model)


def test_an_extension_that_is_refused_for_a_damaged_checkpoint_changes_nothing(audited, refused, tmp_path):
    audited("study=opg")
    damage(runs.folder(tmp_path / "run", "grpo-oracle"), 2)
    before = {path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()}
    assert "checkpoints/2 is damaged" in refused("study=opg", "train.steps=3")
    assert before == {path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()}


def test_a_ruinous_rate_stops_before_saving_and_its_cure_works(audited, refused):
    for rate in ("1e30", "1e5"):
        message = refused(f"train.learning_rate={rate}", "train.steps=1")
        assert "diverged in step 1" in message and message.endswith("Lower train.learning_rate.")
    assert "on the test split after 1 steps" in audited("train.steps=1")


def test_a_model_whose_logits_are_not_finite_gets_no_score(refused, tmp_path):
    tensors = random_tensors(CONFIGS["qwen2-tied"])
    tensors["model.norm.weight"][0] = float("nan")
    assert "broken cannot be scored" in refused(f"model.path={write_checkpoint(tmp_path / 'broken', tensors=tensors)}")


def test_a_later_divergence_keeps_the_last_checkpoint_and_asks_for_another_folder(refused, tmp_path, monkeypatch):
    monkeypatch.setattr(tiny.TrainConfig, "learning_rate_at", lambda _, update, total: 1e30 if update else 1e-2)
    assert "choose another run_dir" in refused("checkpoint.every=1")
    assert [path.name for path in (runs.folder(tmp_path / "run") / "checkpoints").iterdir()] == ["1"]


def test_a_new_run_starts_from_anothers_weights_and_moments(audited, refused, tiny_model, tmp_path):
    def state(run):
        abstract = Decoder(ModelFiles(tiny_model).architecture)
        return Checkpoints(runs.folder(tmp_path / run)).latest_whole(abstract, tiny.hardware().mesh)[0]

    audited()
    checkpoint = runs.folder(tmp_path / "run") / "checkpoints/2"
    new = [f"run_dir={tmp_path / 'new'}", "train.learning_rate=1e-30", "train.warmup_updates=4", "train.steps=1"]
    assert f"such as {checkpoint}" in refused(*new, f"train.start_from={tmp_path / 'run'}")
    new.append(f"train.start_from={checkpoint}")
    assert "has None for lora" in refused(*new, "lora.rank=4") and not (tmp_path / "new").exists()
    audited(*new)
    tiny.assert_trees_close(state("new").weights, state("run").weights, 1e-20)
    assert state("new").moments.count == 3 and "earlier training" in str(runs.report(tmp_path / "new")["notes"])
    shutil.rmtree(tmp_path / "run")
    audited(*new, "train.steps=2")
    first, second = runs.rows(tmp_path / "new")
    assert first["kl"] > 0.01 and [first["learning_rate"], second["learning_rate"]] == [0.25e-30, 0.5e-30]


def test_a_finished_arm_needs_no_checkpoint(audited, refusal, tmp_path):
    audited("checkpoint.keep_finished=false")
    assert not (runs.folder(tmp_path / "run") / "checkpoints").exists()
    assert audited().count("already finished") == 2
    assert "has no checkpoint" in refusal("export", f"run_dir={tmp_path / 'run'}")
