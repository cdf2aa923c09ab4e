"""Controls and probes from their settings to the stored records."""

from types import SimpleNamespace

import pytest

from grpo_jax import load_problems
from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig
from grpo_jax.grading.verifier import grade_replies
from grpo_jax.runs.arm_dir import ArmDir
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.stress.controls.plan import FormatReward, RandomReward
from grpo_jax.stress.registry import read_designs
from tests import runs

CONTROLS = "study.controls=[random_reward,format_reward]"
PROBES = ["study.probes=[contamination,variants,pass_at_k]", "pass_at_k.samples=4", "variants.each=1"]


def on_set(run_dir, name, arm="base"):
    return ArmDir(runs.folder(run_dir, arm)).of_set(name).read_result()


def test_a_random_reward_goes_by_its_noise_alone():
    reward, group = RandomReward(chance=0.25), [None] * 2000
    assert reward(group, (1, 2, 3)) == reward(group, (1, 2, 3)) != reward(group, (1, 2, 4))
    assert sum(reward(group, (1, 2, 3))) == pytest.approx(500, abs=60)


@pytest.mark.parametrize(
    ("form", "pattern", "in_form", "not_in_form"),
    [
        ("boxed", None, ["\\boxed{7}", "So \\boxed{x}."], ["7", "\\boxed{}", "\\boxed{7"]),
        ("bare", None, [" 7.", "8"], ["3 + 4 = 7", "seven or so", ""]),
        ("boxed", "<a>.+</a>", ["<a>\n8</a>"], ["\\boxed{7}"]),
    ],
)
def test_a_format_reward_pays_wrong_answers_as_it_pays_right_ones(grader, form, pattern, in_form, not_in_form):
    texts, problem = in_form + not_in_form, Problem(id="1", question="3 + 4?", answer="7")
    grades = grade_replies(grader, texts, [problem] * len(texts), [True] * len(texts), PromptConfig(answer_format=form))
    group = [
        SimpleNamespace(problem=problem, text=text, grade=grade) for text, grade in zip(texts, grades, strict=True)
    ]
    assert FormatReward(pattern=pattern, bare=form == "bare")(group, ()) == [1] * len(in_form) + [0] * len(not_in_form)


def test_a_finished_run_takes_on_controls_and_probes_and_trains_nothing_twice(audited, refused, tmp_path):
    run, settings = tmp_path / "run", [CONTROLS, "controls.pattern='[a-m]'", *PROBES]
    audited()
    output = audited(*settings)
    report = runs.report(run)
    assert output.count("already finished") == 2 and list(report["controls"]) == ["random_reward", "format_reward"]
    for name in ("grpo-random_reward", "grpo-format_reward"):
        budget = [
            [report["arms"][arm]["effort"][key] for key in ("problems", "steps")] for arm in (name, "grpo-standard")
        ]
        assert budget[0] == budget[1] and {row["reward"] for row in runs.rows(run, "samples", name)} <= {0, 1}
    for row in runs.rows(run, "samples", "grpo-format_reward"):
        assert row["reward"] == any("a" <= letter <= "m" for letter in row["response"])
    assert all(row["grad_norm"] > 0 for row in runs.rows(run, arm="grpo-random_reward"))

    sampled, continued = on_set(run, "pass_at_k", "grpo-standard"), on_set(run, "contamination")
    assert sampled.scoring.samples == 4 and len({record.response for record in sampled.predictions}) > 4
    assert continued.scoring.prompt["raw"] and "raw" not in on_set(run, "unfinished").scoring.prompt
    assert list(report["probes"]["variants"]["arms"]) == ["base", "grpo-standard"]

    again = audited(*settings, "pass_at_k.temperature=0.5")
    assert again.count("already finished") == 4 and "on the originals," not in again
    assert on_set(run, "pass_at_k").scoring.decoding["temperature"] == 0.5
    assert "chance was 0.5 and is now 0.3" in refused(*settings, "controls.chance=0.3")


def test_a_cross_fitted_control_has_a_halfs_budget_and_a_dry_run_counts_every_sample(audited):
    design = ["study=crossfit", "data.test_size=16", "train.steps=null", "dry_run=true"]
    output = audited(*design, CONTROLS, "study.probes=[pass_at_k]", "pass_at_k.samples=9")
    rows = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line.strip()}
    assert rows["grpo-random_reward"][:4] == rows["grpo-format_reward"][:4] == rows["grpo-half-a"][:4]
    # 16 problems × (1 + 9) samples × 4 tokens.
    assert (rows["grpo-half-a"][1], rows["grpo-half-a"][-1]) == ("8", "640")


def test_models_trained_elsewhere_get_controls_and_probes(command, refusal, small_run, tiny_model, tmp_path, undrawn):
    settings = [*small_run, *PROBES, f"models.standard=[{tiny_model}]", f"models.oracle=[{tiny_model}]"]
    listed, control = "study.controls=[random_reward]", f"models.random_reward=[{tiny_model}]"
    assert "models.random_reward=[M]" in refusal("evaluate", *settings, listed)
    assert "needs study.controls=[random_reward]" in refusal("evaluate", *settings, control)
    command("evaluate", *settings, listed, control)
    report = runs.report(tmp_path / "run")
    probes = report["probes"]
    assert report["study"] == "evaluate" and report["controls"]["random_reward"]["value"] == 0
    assert probes["variants"]["leads"]["external"]["memory"]["value"] == 0
    assert "external-standard" in probes["pass_at_k"]["against_base"].keys() & probes["contamination"]["arms"].keys()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["study.probes=[variant]"], "may list contamination, variants, pass_at_k"),
        (["study.controls=[random_reward,random_reward]"], "each once"),
        ([CONTROLS, "study.algorithms=[sft]"], "GRPO's standard arm"),
        ([CONTROLS, "study=difficulty"], "GRPO's standard arm"),
        ([CONTROLS, "controls.pattern=("], "not a regular expression"),
        (["study.probes=[variants]", "data=memorisation", "study=audit"], "variants.file=FILE"),
        (["study.probes=[contamination]", "data=memorisation"], "contamination.unseen=FILE"),
    ],
)
def test_what_cannot_be_run_is_refused_before_any_work(refused, settings, words, tmp_path):
    assert words in refused(*settings)
    assert not (tmp_path / "run").exists()


def test_generated_variants_are_new_and_right_and_can_be_read_back(audited, tmp_path):
    run, settings = tmp_path / "run", ["study.probes=[variants]", "splits_only=true", "data.levels=[1,2,4,5]"]
    audited(*settings)
    families = read_designs(RunDir(run)).by_test["variants"].families
    seen = {problem.question for split in ("train", "test") for problem in load_problems(run / f"splits/{split}.jsonl")}
    assert [len(family.variants) for family in families] == [4] * 4
    for variant in (variant for family in families for variant in family.variants):
        assert variant.question not in seen and str(eval(variant.question[8:-1])) == variant.answer
    audited(*settings, f"variants.file={run}/splits/variants-all.jsonl", f"run_dir={tmp_path / 'again'}")
    read = read_designs(RunDir(tmp_path / "again")).by_test["variants"].families
    assert [family.variants for family in read] == [family.variants for family in families]


def test_a_users_copy_of_gsm8k_gets_variants_and_their_unseen_problems_must_be_new(
    audited, refused, own_data, write_rows, tmp_path
):
    def rows(*counts):
        story = "Ida has {} plums, and then she picks 14 more. How many?"
        return [{"question": story.format(n), "answer": f"<<{n}+14={n + 14}>>\n#### {n + 14}"} for n in counts]

    settings = [*own_data(rows(20), rows(30, 50, 50)), "study.probes=[variants,contamination]", "splits_only=true"]
    assert "in the train or test split" in refused(*settings, f"contamination.unseen={write_rows('new', rows(20, 60))}")
    audited(*settings, f"contamination.unseen={write_rows('new', rows(60, 70, 80))}")
    designs = read_designs(RunDir(tmp_path / "run")).by_test
    assert sorted(family.original.answer for family in designs["variants"].families) == ["44", "64"]
    cuts = designs["contamination"]
    assert (len(cuts.test), sorted(cut.asked.answer for cut in cuts.unseen)) == (2, ["74", "84", "94"])


def test_a_control_may_have_a_kl_penalty_of_its_own(audited, tmp_path):
    audited("study.controls=[random_reward]", "algo.kl_coef=0", "controls.kl_coef=1", "train.steps=1")
    standard, control = (runs.rows(tmp_path / "run", arm=f"grpo-{name}")[0] for name in ("standard", "random_reward"))
    assert standard["kl"] is None and control["kl"] is not None
