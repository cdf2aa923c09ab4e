"""Comparing methods: trained here, in several runs, or elsewhere."""

import json

import numpy as np
import pytest

from grpo_jax import compare_methods
from grpo_jax.study.methods import methods_of
from grpo_jax.study.presets import compose
from grpo_jax.study.studies import plan_opg
from tests import runs
from tests.checkpoints import CONFIGS, random_tensors, write_checkpoint

BY_HASH = "grading.function=tests.rewards:by_hash"


def identity(run, arm):
    return json.loads((runs.folder(run, arm) / "arm.json").read_text())["identity"]


def test_each_method_trains_with_its_own_settings_and_is_scored_on_every_set(command, small_run, write_rows, tmp_path):
    other = write_checkpoint(tmp_path / "other", tensors=random_tensors(CONFIGS["qwen2-tied"], seed=1))
    further = write_rows("further", [{"question": f"Spell {n}.", "answer": str(n)} for n in range(5)])
    methods = (
        "study.methods={dr_grpo:{},low-rank:{lora.rank:2,train.steps:1},tuned:{algo:sft,sft:{targets:answers}},"
        f"graded:{{reward.function:null,model.path:{other}}}}}"
    )
    arguments = [*small_run, "study=compare", "seeds=[0,1]", methods, BY_HASH]
    assert "dr_grpo: algo." in command("train", *arguments)
    printed = command(
        "train", *arguments, f"study.test_sets={{mine:{further},hard:{{name:arithmetic,levels:[3],test_size:3}}}}"
    )
    assert "Which method is better?" in printed and "Dr. GRPO" in printed and "Resolution" in printed

    run = tmp_path / "run"
    dr, low, tuned, graded = (identity(run, f"{name}-standard") for name in ("dr_grpo", "low-rank", "tuned", "graded"))
    assert (dr["algo"]["advantage"], dr["algo"]["group_size"], low["algo"]["advantage"]) == (
        "centred",
        4,
        "standardised",
    )
    assert low["lora"]["rank"] == 2 and dr["lora"] is None and len(runs.rows(run, arm="low-rank-standard")) == 1
    assert tuned["sft"]["targets"] == "answers" and dr["rewards"] and not graded["rewards"]
    assert graded["model"] != dr["model"] and len({one["training problems"] for one in (dr, low, tuned, graded)}) == 1

    report = runs.report(run)
    found = report["comparison"]
    assert len(found["pairs"]) == 6 and set(found["sets"]) == {"mine", "hard"} == set(found["pairs"][0]["elsewhere"])
    assert set(report["test_sets"]["mine"]["accuracy"]) == set(report["accuracy"])
    assert (run / "figures/comparison.svg").exists() and "Which method is better?" in (run / "report.html").read_text()
    command("export", f"run_dir={run}", "arm=low-rank-standard", "adapter=true", f"out={tmp_path / 'adapter'}")
    assert json.loads((tmp_path / "adapter/adapter_config.json").read_text())["r"] == 2


def test_presets_are_methods_in_any_study_and_go_by_their_names(audited, command, tmp_path):
    audited("study=opg", "study.algorithms=[grpo,rloo]")
    report = runs.report(tmp_path / "run")
    assert set(report["verdict"]) == {"grpo", "rloo"} and report["comparison"]["resolution"] is None
    assert "Dr. GRPO" in audited("study=opg", "algo=dr_grpo", f"run_dir={tmp_path / 'dr'}")
    printed = command("report", f"runs=[{tmp_path / 'run'},{tmp_path / 'dr'}]", f"run_dir={tmp_path / 'both'}")
    (found,) = json.loads((tmp_path / "both/comparison.json").read_text())["comparisons"]
    assert set(found["methods"]) == {"GRPO", "RLOO", "Dr. GRPO"} and "With one seed of a method" in printed


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("study=compare", "two methods or more"),
        ("study.algorithms=[grpo,ppo]", "Define ppo in study.methods"),
        ("study.methods={a: {data.seed: 1}, b: {}}", "In the method a: data.seed has to be the same"),
        ("study.methods={a: {algo.kl_cof: 1}, b: {}}", "Did you mean algo.kl_coef?"),
        ("study.methods={a: {algo.minibatches: 3}, b: {}}", "must divide"),
        ("study.methods={a: {model.path: other}, b: {}}", "needs study=compare"),
        ("study.methods={a: {sft.targets: sampled}, b: {}}", "algo: sft"),
        ("study.methods={../a: {}, b: {}}", "has the name"),
        ("study.methods={a: {}, A: {}}", "differ only in case"),
        ("study.test_sets={a: {name: arithmetic, test_size: 4}}", "that the study's splits lack"),
        ("study.test_sets={a: {nam: x}}", "In the test set a"),
    ],
)
def test_a_bad_method_or_set_is_refused_before_any_work(setting, message, refused, tmp_path):
    assert message in refused(setting) and not (tmp_path / "run").exists()


def test_no_setting_of_the_study_wins_over_a_methods_own():
    study = {"exp": "quickstart", "sft.learning_rate": 1e-4, "study.long_oracle": True}
    own = {"longer.train.epochs": 3, "tuned.algo": "sft", "tuned.train.learning_rate": 1e-3, "Dr-GRPO.algo.passes": 2}
    settings = compose(study | {f"study.methods.{key}": value for key, value in own.items()})
    longer, tuned, dr = (method.settings(settings) for method in methods_of(settings).values())
    assert longer.train.steps_for(80) == 30 and tuned.for_algorithm("sft").train.learning_rate == 1e-3
    assert (dr.algo.name, dr.algo.passes) == ("dr_grpo", 2)
    long = {arm.algorithm: arm.overrides["algo.kl_coef"] for arm in plan_opg(settings).arms if arm.overrides}
    assert (long["longer"], long["Dr-GRPO"]) == (0.001, 0)


def test_runs_are_paired_by_problem_whatever_their_order(command, write_rows, tmp_path, undrawn):
    right = np.random.default_rng(0).random(200) < 0.5
    for name, order in (("a", range(200)), ("b", range(199, -1, -1))):
        file = write_rows(name, [{"id": f"p{n}", "correct": int(right[n])} for n in order])
        command("report", f"predictions.standard={file}", f"predictions.oracle={file}", f"run_dir={tmp_path / name}")
    command("report", f"runs=[{tmp_path / 'a'},{tmp_path / 'b'}]", f"run_dir={tmp_path / 'both'}")
    (found,) = json.loads((tmp_path / "both/comparison.json").read_text())["comparisons"]
    assert found["pairs"][0]["high"] < 0.02


def test_predictions_and_models_from_elsewhere_are_compared_alike(command, write_rows, tmp_path, undrawn):
    rng = np.random.default_rng(0)
    scores = {"mine": rng.random((3, 200)) < 0.8, "theirs": rng.random((3, 200)) < 0.4}
    test = write_rows("test", [{"id": f"p{n}", "question": f"Is it {n}?", "answer": "1"} for n in range(200)])

    def file(name, seed):
        rows = [{"id": f"p{n}", "response": f"\\boxed{{{int(one)}}}"} for n, one in enumerate(scores[name][seed])]
        return str(write_rows(f"{name}{seed}", rows))

    given = ",".join(f"{name}:[{','.join(file(name, seed) for seed in range(3))}]" for name in scores)
    command("report", f"predictions.methods={{{given}}}", f"data.test={test}", f"run_dir={tmp_path / 'a'}")
    arguments = ["study=compare", f"models.methods={{{given}}}", "model.path=null", "data=files", f"data.test={test}"]
    assert "mine is better than theirs" in command("evaluate", *arguments, f"run_dir={tmp_path / 'b'}")
    expected = compare_methods(scores).pairs["mine", "theirs"]
    for folder in "ab":
        (pair,) = runs.report(tmp_path / folder)["comparison"]["pairs"]
        assert (pair["low"], pair["high"]) == pytest.approx((expected.low, expected.high))
