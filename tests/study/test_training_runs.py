import json

import numpy as np
import pytest

from grpo_jax import load_policy
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.training.learner import Learner
from tests import runs, tiny


def test_an_opg_study_leaves_the_documented_files_and_never_trains_twice(audited, command, tmp_path):
    arguments, run = ["study=opg", "seeds=[0,3]", "evaluation.curve_points=2"], tmp_path / "run"
    assert "OPG" in audited(*arguments)
    report = runs.report(run)
    assert list(report["accuracy"]) == ["base", "grpo-standard", "grpo-oracle"]
    assert {"value", "low", "high"} <= report["opg"]["grpo"].keys() and report["format_version"] == 1
    asked = {}
    for arm in ("grpo-standard", "grpo-oracle"):
        metrics = [json.loads(line) for line in (runs.folder(run, arm, 3) / "metrics.jsonl").read_text().splitlines()]
        assert [row["step"] for row in metrics] == [1, 2]
        assert {"reward", "kl", "logprob_gap", "completion_tokens", "step_seconds"} <= metrics[0].keys()
        assert metrics[0]["kl"] == 0 < metrics[1]["kl"]
        assert max(row["logprob_gap"] for row in metrics) < 1e-5
        assert [row["step"] for row in runs.rows(run, "curve", arm, 3)] == [1] * 4
        assert list((runs.folder(run, arm, 3) / "tensorboard").glob("events.*"))
        asked[arm] = {row["id"] for row in runs.rows(run, "samples", arm, 3)}
    test = {row["id"] for row in runs.rows(run, "predictions", "base")}
    assert asked["grpo-oracle"] <= test and not asked["grpo-standard"] & test
    assert runs.rows(run, seed=0) != runs.rows(run, seed=3)

    assert audited(*arguments).count("already finished") == 5
    (run / "report.json").unlink()
    command("report", f"run_dir={run}")
    assert runs.report(run) == report


@pytest.mark.parametrize("algo", ["grpo", "dr_grpo", "dapo", "gspo", "rloo"])
def test_every_preset_learns_a_simple_reward(algo, audited, tmp_path):
    settings = ["reward.function=tests.rewards:letters", "train.steps=16", "algo.mask_cut_off=false"]
    audited(f"algo={algo}", *settings)
    rewards = [row["reward"] for row in runs.rows(tmp_path / "run")]
    assert np.mean(rewards[-3:]) > np.mean(rewards[:3]) + 1


def test_old_log_probs_stay_frozen_over_passes_and_minibatches(audited, tmp_path, monkeypatch):
    gradient, seen = Learner.gradient, []

    def recording(self, batch, *arguments):
        found = gradient(self, batch, *arguments)
        seen.append((np.concatenate(batch.old_log_probs or found.log_probs), np.concatenate(found.log_probs)))
        return found

    monkeypatch.setattr(Learner, "gradient", recording)
    audited("train.steps=1", "algo.passes=3", "algo.minibatches=2")
    assert len(seen) == 6
    for index, (old, present) in enumerate(seen[1:], start=1):
        np.testing.assert_array_equal(old, seen[index % 2][0])
        assert np.abs(present - old).max() > 0.01
    (row,) = runs.rows(tmp_path / "run")
    assert row["clipped"] > 0 and row["logprob_gap"] < 1e-5


def test_truncated_sampling_and_temperature_leave_the_ratio_at_one(audited, tmp_path):
    audited("sampling.top_k=2", "sampling.temperature=0.5", "train.steps=1")
    (row,) = runs.rows(tmp_path / "run")
    assert row["logprob_gap"] < 1e-5 and row["kl"] == 0 and row["loss"] == pytest.approx(0, abs=1e-6)


def test_the_loss_sees_the_sampled_ids_and_not_retokenised_text(audited, tmp_path, monkeypatch):
    monkeypatch.setattr(Tokenizer, "decode", lambda self, ids: "text that gives other ids")
    audited("train.steps=1")
    assert runs.rows(tmp_path / "run")[0]["logprob_gap"] < 1e-5


def test_dynamic_sampling_fills_the_batch_with_groups_that_vary(audited, tmp_path, monkeypatch):
    gradient, advantages = Learner.gradient, []
    monkeypatch.setattr(
        Learner, "gradient", lambda s, batch, *a: advantages.append(batch.advantages) or gradient(s, batch, *a)
    )
    audited(
        "algo.resampling_rounds=9",
        "data.levels=[1,2]",
        "reward.function=tests.rewards:flat_for_sums",
    )
    assert np.shape(advantages) == (2, 16) and np.all(advantages)
    assert max(row["flat_groups"] for row in runs.rows(tmp_path / "run")) > 0


def test_dynamic_sampling_is_capped_and_flat_rewards_are_pointed_out(audited, tiny_model, tmp_path):
    output = audited("algo.resampling_rounds=2", "algo.kl_coef=0", "reward.function=tests.rewards:flat")
    assert "rewards are all equal" in output and "cut off" in output
    row = runs.rows(tmp_path / "run")[0]
    assert row["completion_tokens"] / row["completion_length"] == pytest.approx(3 * 16)
    tiny.assert_trees_close(runs.weights(tmp_path / "run", tiny_model), tiny.decoder(tiny_model), 0)


def test_a_bad_reward_stops_the_run_before_any_update_and_can_be_mended(audited, refused, tmp_path):
    message = refused("reward.function=tests.rewards:not_a_number")
    assert "tests.rewards:not_a_number" in message and "row 0" in message
    assert runs.rows(tmp_path / "run") == []
    audited()
    assert len(runs.rows(tmp_path / "run")) == 2


def test_in_bfloat16_sampler_trainer_and_reference_still_agree(audited, tmp_path):
    audited("hardware.dtype=bfloat16", "hardware.remat=true")
    first, second = runs.rows(tmp_path / "run")
    assert first["kl"] < 1e-4 < second["kl"]
    assert 0 < max(first["logprob_gap"], second["logprob_gap"]) < 0.02


def test_four_devices_run_as_one_does(audited, tmp_path):
    audited()
    audited("hardware.devices=4", f"run_dir={tmp_path / 'four'}")
    assert runs.rows(tmp_path / "four", "samples") == runs.rows(tmp_path / "run", "samples")
    for four, one in zip(runs.rows(tmp_path / "four"), runs.rows(tmp_path / "run"), strict=True):
        assert four | {"padding": 0} == pytest.approx(one | {"padding": 0}, abs=1e-4)


def test_an_export_is_the_trained_arm_and_can_be_audited(audited, command, refusal, small_run, tiny_model, tmp_path):
    run = tmp_path / "run"
    audited("study=opg")
    command("export", f"run_dir={run}")
    command("export", f"run_dir={run}", "arm=grpo-oracle", f"out={tmp_path / 'oracle'}")
    standard = run / "export/grpo-standard-seed0"
    tiny.assert_trees_close(tiny.decoder(standard), runs.weights(run, tiny_model), 0)
    assert load_policy(standard).log_probs([1], [2]) != load_policy(tiny_model).log_probs([1], [2])
    assert "holds a training run" in refusal("evaluate", *small_run)
    assert "is not empty" in refusal("export", f"run_dir={run}")
    assert "grpo-standard, grpo-oracle" in refusal("export", f"run_dir={run}", "arm=base")

    models = [f"models.standard=[{standard}]", f"models.oracle=[{tmp_path / 'oracle'}]"]
    command("evaluate", *small_run, *models, f"run_dir={tmp_path / 'audit'}")
    assert "external" in runs.report(tmp_path / "audit")["opg"]
    for role in ("standard", "oracle"):
        here, there = (
            runs.rows(run, "predictions", f"grpo-{role}"),
            runs.rows(tmp_path / "audit", "predictions", f"external-{role}"),
        )
        assert [row["response"] for row in here] == [row["response"] for row in there]


def test_groups_that_cannot_change_the_gradient_are_skipped(audited, monkeypatch):
    gradient, advantages = tiny.Learner.gradient, []

    def watching(learner, batch, *rest):
        advantages.append(batch.advantages)
        return gradient(learner, batch, *rest)

    monkeypatch.setattr(tiny.Learner, "gradient", watching)
    audited("algo.kl_coef=0", "reward.function=tests.rewards:flat_for_even_answers")
    assert all(step.all() for step in advantages) and 0 < sum(map(len, advantages)) < 2 * 16


def test_a_step_can_be_profiled_and_its_time_is_accounted_for(audited, tmp_path):
    audited("hardware.profile_step=2")
    folder = runs.folder(tmp_path / "run")
    assert len(list(folder.glob("profile/**/*.xplane.pb"))) == 1
    row = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
    assert all(row[f"{phase}_seconds"] > 0 for phase in ("sample", "reference", "gradient", "optimiser"))
    assert row["mfu"] > 0 and 0 <= row["padding"] < 1


def test_a_bfloat16_run_exports_the_weights_that_it_scored(audited, command, tmp_path):
    audited("hardware.dtype=bfloat16", "hardware.remat=true")
    for expected, asked in (("bfloat16", "null"), ("float32", "float32")):
        command("export", f"run_dir={tmp_path / 'run'}", f"out={tmp_path / expected}", f"dtype={asked}")
        assert json.loads((tmp_path / expected / "config.json").read_text())["dtype"] == expected
