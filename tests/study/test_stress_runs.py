"""The stress tests from their settings to the stored records."""

import pytest

from grpo_jax.runs.arm_dir import ArmDir, ResultDir
from grpo_jax.runs.identity import training_fingerprint
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runs.store import read_problem_file
from grpo_jax.stress.planning import PlanInputs
from grpo_jax.stress.registry import read_designs, stress_tests
from grpo_jax.study.presets import compose
from tests import runs
from tests.checkpoints import CONFIGS, random_tensors, write_checkpoint

LEVELS = ["data.levels=[1,2]", "data.test_size=10", "distribution.bins=2"]
SPECIALISTS = ["grpo-level1", "grpo-level2"]
AUDIT = ["base", "grpo-standard", "grpo-oracle", *SPECIALISTS, "grpo-core", "grpo-random", "sft-standard"]


@pytest.fixture
def pairs(write_rows):
    """Two pairs. Always saying 7 recites the first, and solves the second."""

    def arguments(first_recited="7"):
        rows = [
            {
                "question": "a'",
                "answer": "1",
                "ordinary_question": "a",
                "ordinary_answer": "7",
                "recited": first_recited,
            },
            {"question": "b'", "answer": "7", "ordinary_question": "b", "ordinary_answer": "2"},
        ]
        return [f"counterfactual.file={write_rows('pairs', rows)}"]

    return arguments


def pair_folder(run_dir, arm):
    return ArmDir(runs.folder(run_dir, arm)).of_set("counterfactual").path


def pair_records(run_dir, arm="grpo-standard"):
    return ResultDir(pair_folder(run_dir, arm)).read_result().predictions


def names(run_dir):
    return [arm.name for arm in RunDir(run_dir).read_manifest().arms]


def test_an_opg_run_grows_into_an_audit_with_no_arm_trained_twice(audited, pairs, encoded, tmp_path):
    run, settings = tmp_path / "run", [*LEVELS, *pairs()]
    audited(*settings, "study=opg")
    table = audited(*settings, "study=audit", "dry_run=true").partition("Scoring is on")[0]
    output = audited(*settings, "study=audit")
    assert output.startswith(table) and output.count("already finished") == 3 and "grpo-standard  step" not in output
    assert names(run) == AUDIT and read_designs(RunDir(run)).not_run == {}
    assert [arm for arm in AUDIT if ResultDir(pair_folder(run, arm)).is_finished] == [
        "base",
        "grpo-standard",
        "sft-standard",
    ]
    for level, arm in enumerate(SPECIALISTS, start=1):
        assert {row["id"].partition("-")[0] for row in runs.rows(run, "samples", arm)} == {f"level{level}"}
        assert len(runs.rows(run, "predictions", arm)) == 10
    assert {row["id"] for row in runs.rows(run, "samples", "grpo-core")} <= set(
        read_designs(RunDir(run)).by_test["distribution"].core
    )
    assert {"difficulty", "distribution", "counterfactual"} <= runs.report(run).keys()

    again = audited(*settings, "study=audit")
    assert again.count("already finished") == len(AUDIT) and "under the changed ones" not in again
    fresh = ["study=counterfactual", "counterfactual.sft_control=false", "checkpoint.keep_finished=false"]
    audited(*settings, *fresh, f"run_dir={tmp_path / 'fresh'}")
    assert pair_records(tmp_path / "fresh") == pair_records(run) != pair_records(run, "base")


@pytest.mark.parametrize("shared", [False, True], ids=["anew", "as a release began them"])
def test_seeds_train_on_their_own_subsets_and_go_on_with_those_that_they_have(audited, tmp_path, monkeypatch, shared):
    run, study = tmp_path / "run", [*LEVELS, "study=difficulty", "data.train_size=40", "difficulty.problems=4"]

    def trained_on(seed):
        return RunDir(run).arm("grpo-level1", seed).read_identity().identity["training problems"]

    with monkeypatch.context() as patch:
        if shared:
            patch.setattr(PlanInputs, "redraw", lambda *_: {})
        audited(*study, "seeds=[0,1]")
    assert (trained_on(0) == trained_on(1)) == shared
    assert audited(*study, "seeds=[0,1]").count("already finished") == 5
    audited(*study, "seeds=[0,2]")
    saved = read_problem_file(RunDir(run).split_path("difficulty-level1-seed2"))
    assert trained_on(0) != trained_on(2) == training_fingerprint(saved)


def test_more_steps_leave_no_stale_result_on_the_pairs(audited, pairs, tmp_path):
    run, study = tmp_path / "run", ["study=counterfactual", "counterfactual.sft_control=false", *pairs()]
    audited(*study)
    audited("train.steps=3")
    assert (
        not ResultDir(pair_folder(run, "grpo-standard")).is_finished
        and read_designs(RunDir(run)).by_test["counterfactual"] is None
    )
    audited(*study, "train.steps=3")
    assert {record.step for record in pair_records(run)} == {3}


def test_an_arm_with_no_checkpoint_is_neither_trained_again_nor_robbed_of_its_result(audited, refused, pairs, tmp_path):
    settings = ["checkpoint.keep_finished=false", "prompt.answer_format=bare"]
    audited(*settings)
    output = audited(*settings, "study=counterfactual", *pairs())
    assert "grpo-standard is not scored on the counterfactual pairs" in output
    assert "The SFT control learns answers alone" in output
    before = pair_records(tmp_path / "run", "sft-standard")
    assert "was scored on other pairs" in refused(*settings, "study=counterfactual", *pairs("3"))
    assert pair_records(tmp_path / "run", "sft-standard") == before


def test_reciting_is_graded_like_the_gold_and_again_when_the_pairs_change(
    command, small_run, says_seven, pairs, tmp_path, undrawn
):
    settings = [*small_run, "study=counterfactual", "model.path=null", f"models.standard=[{says_seven}]"]

    def graded(*arguments):
        command("evaluate", *settings, "prompt.answer_format=bare", *arguments)
        return [(one.set, one.correct, one.recited) for one in pair_records(tmp_path / "run", "external-standard")]

    expected = [(False, True), (True, None), (True, False), (False, None)]
    assert graded(*pairs()) == [("counterfactual", *outcome) for outcome in expected]
    assert graded(*pairs("3"))[0] == ("counterfactual", False, False)


def test_models_trained_elsewhere_are_scored_on_the_saved_design(
    audited, command, refusal, small_run, tiny_model, pairs, encoded, tmp_path
):
    run, settings, model = tmp_path / "run", [*small_run, *LEVELS, *pairs(), "study=audit"], tiny_model
    audited(*settings, "splits_only=true")
    saved = read_designs(RunDir(run))
    other = write_checkpoint(tmp_path / "other", tensors=random_tensors(CONFIGS["qwen2-tied"], seed=1))
    models = [f"models.specialists=[[{model},{other}],{model}]", f"models.core=[{model}]", f"models.random=[{model}]"]
    assert "holds other problems" in refusal("evaluate", *settings, *models, "difficulty.problems=2")
    assert "the levels are [1, 2]" in refusal("evaluate", *settings, f"models.specialists=[{model}]")
    command("evaluate", *settings, *models)
    assert read_designs(RunDir(run)) == saved
    assert [(arm.name, arm.role, arm.level, arm.seeds) for arm in RunDir(run).read_manifest().arms[1:]] == [
        ("external-level1", "specialist", 1, (0, 1)),
        ("external-level2", "specialist", 2, (0,)),
        ("external-core", "core", None, (0,)),
        ("external-random", "random", None, (0,)),
    ]
    command("evaluate", *settings)
    assert "models.core" in read_designs(RunDir(run)).not_run["distribution"]
    assert "models.specialists" in refusal("evaluate", *settings, "study=difficulty")
    assert "needs study=difficulty" in refusal("evaluate", *settings, *models, "study=opg")


def test_a_dry_run_counts_with_no_weights_no_judge_and_no_files(audited, judge, tmp_path, monkeypatch):
    monkeypatch.delattr("grpo_jax.models.source.ModelFiles.weight_files")
    monkeypatch.delattr("grpo_jax.models.embedder.encoder.embed")
    slow = ["difficulty.source=pass_rate", "difficulty.compare=[judge]", "counterfactual.rewrite=true", *judge(None)]
    budget = ["data.train_size=40", "data.test_size=30", "train.steps=null", "seeds=[0,1]", "evaluation.curve_points=2"]
    output = audited("study=audit", "dry_run=true", *slow, *budget)
    rows = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line.strip()}
    # 2 seeds × 10 steps × 4 prompts × 4 samples × 4 tokens, and 2 seeds × (2 × 30 problems + 60 twins) × 4 tokens.
    assert rows["grpo-standard"] == ["2", "40", "10", "1,280", "960"]
    assert rows["grpo-level5"] == rows["grpo-core"] == ["2", "8", "2", "256", "240"]
    assert "sft-standard" in rows and "sft-oracle" not in rows
    assert "The judge labels 30 problems" in output and "at most 2,240 tokens" in output
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("study", ["difficulty", "distribution", "counterfactual", "audit"])
def test_the_math_presets_plan_on_the_real_problems(study, command, tiny_model, real_data, encoded, tmp_path):
    few = [f"data.path={real_data}", "data.train_size=100", "data.test_size=100", "counterfactual.pairs=6"]
    command("train", f"+exp={study}_math", f"model.path={tiny_model}", f"run_dir={tmp_path}", "splits_only=true", *few)
    designs = read_designs(RunDir(tmp_path))
    planned = [test for test in ("difficulty", "distribution", "counterfactual") if designs.by_test[test]]
    assert planned == ([study] if study != "audit" else ["difficulty", "distribution", "counterfactual"])


@pytest.mark.parametrize("size", ["3b", "7b"])
def test_the_papers_presets_have_its_designs(size):
    difficulty, distribution, counterfactual = (compose({"exp": f"paper_{test}_{size}"}) for test in stress_tests())
    for settings, test in zip((difficulty, distribution, counterfactual), stress_tests(), strict=True):
        assert (settings.study.name, settings.data.name) == (test, "math")
        assert settings.model.path == f"Qwen/Qwen2.5-{size.upper()}-Instruct"
    assert difficulty.difficulty.source == "judge" and counterfactual.counterfactual.rewrite
    assert (distribution.distribution.space, distribution.distribution.bin_size) == ("tsne", 80)
