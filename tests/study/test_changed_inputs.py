"""What a resumed run makes of functions, data and a grader that are not as they were."""

import json
import random
import shutil
import zlib
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

from grpo_jax import InputError, Problem, Trainer, audit
from grpo_jax.grading.behaviour import RecordedCall, changed_rows
from grpo_jax.grading.grader import GRADER_VERSION
from grpo_jax.runs.run_dir import RunDir
from tests import runs

RELEASES = Path(__file__).parents[1] / "releases"
ROWS = [{"prompt": f"Say {n}."} for n in range(8)]
QUICK = {"train.prompts_per_step": 4, "algo.group_size": 4, "sampling.max_new_tokens": 4, "hardware.devices": 1}
QUICK |= {"hardware.dtype": "float32", "train.learning_rate": 1e-2}


def score(text):
    return zlib.crc32(text.encode()) / 2**32


@pytest.fixture
def train(tiny_model, tmp_path):
    def run(reward, steps, **settings):
        settings = QUICK | {"train.steps": steps} | settings
        return list(Trainer(tiny_model, ROWS, rewards=reward, settings=settings, run_dir=tmp_path / "run").steps())

    return run


def test_a_reward_is_known_by_its_values_wherever_it_keeps_its_constants(train, tmp_path):
    held = {"list": [1], "array": np.ones(1), "namespace": Namespace(sign=1), "file": tmp_path / "sign"}

    def reward(responses, problems):
        sign = held["list"][0] * held["array"][0] * held["namespace"].sign * int(held["file"].read_text())
        return [sign * score(text) for text in responses]

    held["file"].write_text("1")
    train(reward, 1)
    (tmp_path / "flipped").write_text("-1")
    for change in (
        {"list": [-1]},
        {"array": -np.ones(1)},
        {"namespace": Namespace(sign=-1)},
        {"file": tmp_path / "flipped"},
    ):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match=r"reward has changed.*16 of 16"):
            patch.setitem(held, *change.popitem())
            train(reward, 2)
    held["list"] = [-1]
    assert len(train(reward, 2, **{"reward.accept_edits": True})) == 1


def test_rewards_that_are_random_or_follow_the_step_the_batch_or_the_tokens_go_on(train):
    def noisy(responses, problems):
        return [score(text) + random.gauss(0, 0.1) for text in responses]

    def scheduled(completions, completion_ids, trainer_state, **_):
        share = (1 + trainer_state.global_step) / trainer_state.max_steps
        return [share * ids[0] / max(map(max, completion_ids)) for ids in completion_ids]

    assert [len(train([noisy, scheduled], steps)) for steps in (2, 3, 5)] == [2, 1, 2]


def test_a_random_function_is_seldom_taken_for_changed_and_a_real_change_is_seen():
    def is_changed(sign, rng):
        truth = rng.random(64)
        values = (truth + rng.normal(0, 0.1, 64)).tolist()
        call = RecordedCall(
            texts=[], problems=[], token_ids=[], reply_start="", global_step=0, max_steps=0, values=values
        )
        return bool(changed_rows(call, lambda: sign * truth + rng.normal(0, 0.1, 64)))

    rng = np.random.default_rng(0)
    assert not any(is_changed(1, rng) for _ in range(500)) and all(is_changed(-1, rng) for _ in range(500))


def test_a_changed_grader_is_refused_or_else_grades_every_arm_again(tiny_model, tmp_path, undrawn):
    limits = {"least": 0.3}

    def grader(responses, problems):
        return [score(text + one.question) > limits["least"] for text, one in zip(responses, problems, strict=True)]

    def launch(**settings):
        test = [{"prompt": f"Spell {n}."} for n in range(24)]
        return audit(tiny_model, ROWS, test, grader=grader, settings=QUICK | settings, run_dir=tmp_path)

    launch(**{"only.arms": ["base", "grpo-standard"]})
    limits["least"] = 2
    with pytest.raises(InputError, match="grader grader has changed"):
        launch()
    assert {arm["value"] for arm in launch(**{"reward.accept_edits": True})["accuracy"].values()} == {0}
    assert any(row["correct"] for row in runs.rows(tmp_path, "predictions.before-regrading", "base"))
    launch()
    limits["least"] = 0.3
    with pytest.raises(InputError, match="grader grader has changed"):
        launch()


@pytest.fixture
def released(tmp_path, monkeypatch, undrawn):
    def copy(release, name="run"):
        monkeypatch.chdir(shutil.copytree(RELEASES / release, tmp_path / "copy"))
        monkeypatch.syspath_prepend(tmp_path / "copy")
        return json.loads(Path(name, "run.json").read_text())["command"][3:]

    return copy


def edit_lines(path, change):
    rows = [json.loads(line) for line in Path(path).read_text().splitlines()]
    Path(path).write_text("".join(json.dumps(change(row)) + "\n" for row in rows))


def test_an_earlier_releases_functions_are_tried_on_its_logs(released, refusal):
    arguments = released("f44348a")
    for arm in Path("run/arms").iterdir():
        edit_lines(arm / "seed0/predictions.jsonl", lambda row: row | {"correct": not row["correct"]})
    assert "task:even has changed" in refusal("train", *arguments)
    for log in Path("crossfit/arms").glob("*/*/samples.jsonl"):
        edit_lines(log, lambda row: row | {"reward/length": -row["reward/length"]})
    arguments = json.loads(Path("crossfit/run.json").read_text())["command"][3:]
    assert "task:length has changed" in refusal("train", *arguments)


def test_responses_that_an_older_grader_judged_are_graded_again(released, command):
    def thinking(row):
        """The first grader looked inside a thought."""
        return row | {"response": f"<think>\\boxed{{{row['gold']}}}</think> No idea.", "correct": True}

    arguments, arm = released("0.1.0"), Path("run/arms/grpo-standard/seed0")
    for name in ("predictions", "curve", "scores/step1", "scores/step2", "sets/counterfactual/predictions"):
        edit_lines(arm / f"{name}.jsonl", thinking)
    command("report", "run_dir=run")
    assert runs.report(Path("run"))["accuracy"]["grpo-standard"]["value"] == 1
    assert "and 8 verdicts changed" in command("train", *arguments, "only.arms=[base]")
    assert {json.loads(path.read_text())["scoring"]["grader"] for path in Path("run").rglob("result.json")} == {
        GRADER_VERSION
    }
    assert all(row["correct"] for row in runs.rows(Path("run"), "predictions.before-regrading"))
    assert "graded again" not in command("train", *arguments, "train.steps=3")
    assert not any(row["correct"] for row in runs.rows(Path("run"), "curve"))


def test_a_run_goes_on_with_its_stored_problems_and_refuses_changed_data(
    audited, refused, own_data, write_rows, tmp_path
):
    train, test = ([{"question": f"How many {s}{n}?", "answer": "3"} for n in range(4)] for s in "ab")
    arguments, run = own_data(train, test), RunDir(tmp_path / "run")
    audited(*arguments)
    stored = run.read_problems("test")

    # As if an earlier release had passed over the context column.
    write_rows("test", [row | {"context": "Ida has 3 hats."} for row in test])
    assert "test problems was" in refused(*arguments)
    runs.backdate(run.path)
    for steps in (3, 4):
        assert "the problems that it stored" in audited(*arguments, f"train.steps={steps}")
    assert run.read_problems("test") == stored == [Problem(id=str(n + 1), **row) for n, row in enumerate(test)]

    write_rows("test", [row | {"answer": "4"} for row in test])
    assert "test problems was" in refused(*arguments, "train.steps=4")
    (tmp_path / "test.jsonl").unlink()
    assert "is gone" in audited(*arguments, "train.steps=5")
