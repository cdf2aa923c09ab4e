import json
from dataclasses import replace

import pytest

from grpo_jax import cross_fitted_gap, load_problems
from grpo_jax.reporting.published import published_gain
from grpo_jax.runs.arm_dir import ResultDir
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.stats.forecast import PowerAssumptions, forecast
from grpo_jax.study.presets import compose
from grpo_jax.study.size import StudySize
from tests import runs

CROSSFIT = ["study=crossfit", "data.test_size=9", "seeds=[0,1]"]


def test_each_split_trains_on_its_halves_and_the_report_is_their_gap(audited, says_seven, own_data, tmp_path):
    rows = [{"question": f"What is {n} times x?", "answer": "7" if n % 3 else "8"} for n in range(9)]
    arguments = [
        *own_data(rows[:5], [*rows[3:], rows[8]]),
        f"model.path={says_seven}",
        "study=crossfit",
        "study.pool=both",
        "study.algorithms=[grpo,sft]",
        "sft.targets=answers",
        "prompt.answer_format=bare",
        "evaluation.curve_points=2",
    ]
    printed, run = audited(*arguments, "seeds=[0,1]"), tmp_path / "run"
    report, halves, pool = runs.report(run), RunDir(run).read_halves(), RunDir(run).read_problems("test")
    assert report["problems"] == 9 and "3 further copies" in printed and halves[0] != halves[1]

    scores, seen = [], []
    for seed in (0, 1):
        for half in "ab":
            result = ResultDir(runs.folder(run, f"grpo-half-{half}", seed)).read_result()
            scores.append([record.correct for record in result.predictions])
            seen.append([(problem.id in halves[seed]) == (half == "a") for problem in pool])
            trained_on = {row["id"] for row in runs.rows(run, "samples", f"grpo-half-{half}", seed)}
            assert trained_on <= {problem.id for problem, inside in zip(pool, seen[-1], strict=True) if inside}
            assert (result.effort.problems, result.effort.steps) == (sum(seen[-1]), 2)
    found, expected = report["crossfit"]["grpo"], cross_fitted_gap(scores, seen)
    assert (found["value"], found["low"]) == pytest.approx((expected.value, expected.low))
    assert [point["passes"] for point in found["curve"]] == pytest.approx([0.8, 1.6])
    assert [(each["first"], each["second"]) for each in report["crossfit_differences"]] == [("grpo", "sft")]
    assert "GRPO: cross-fitted gap" in printed and "GRPO's gap less SFT's" in printed
    assert " step " not in audited(*arguments, "seeds=[1]").split("GRPO:")[0]


def test_the_halves_are_written_for_other_trainers(audited, tmp_path):
    audited(*CROSSFIT, "splits_only=true")
    splits = {path.stem: {one.id for one in load_problems(path)} for path in (tmp_path / "run/splits").iterdir()}
    assert sorted(splits) == ["crossfit-0-a", "crossfit-0-b", "crossfit-1-a", "crossfit-1-b", "test"]
    assert (
        splits["crossfit-1-a"]
        == set(RunDir(tmp_path / "run").read_halves()[1])
        == splits["test"] - splits["crossfit-1-b"]
    )


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (["data.test_size=3"], "at least 4 problems"),
        (["data.leak=0.5"], "one pool"),
        (["study.fractions=[0.5]"], "no standard arm"),
        (["study=opg", "study.pool=both"], "needs study=crossfit"),
    ],
)
def test_what_cannot_be_cross_fitted_is_refused(refused, changes, expected):
    assert expected in refused(*CROSSFIT, *changes)


def test_a_dry_run_names_a_change_that_its_own_reckoning_then_accepts(audited, tmp_path):
    design = [
        "dry_run=true",
        "study=opg",
        "data.train_size=2000",
        "data.test_size=500",
        "train.steps=null",
        "plan.price=2",
    ]
    printed = audited(*design)
    assert "One seed gives figures, but no verdict" in printed and "study.budget=steps" in printed
    assert "an estimate" in printed and not (tmp_path / "run").exists()
    (offer,) = (line for line in printed.splitlines() if "The cheapest way" in line)
    after = audited(*design, *offer.partition("the time: ")[2].split())
    assert "cheapest" not in after and 'that of "no gap" is' in after


def test_a_dry_run_assumes_real_noise_and_only_offers_the_accuracies_of_a_models_name(
    audited, tiny_model, real_data, tmp_path
):
    (named := tmp_path / "Qwen2.5-3B-Instruct").symlink_to(tiny_model)
    printed = audited("dry_run=true", "study=crossfit", "data=gsm8k", f"data.path={real_data}", f"model.path={named}")
    assert "from 40.0% to 60.0%, runs have an SD of 1.9 points, and 15% of answers" in printed
    assert "plan.base=0.8302 plan.trained=0.8798" in printed
    assert 'the chance of "gap" is' in printed and 'One split cannot say "no gap"' in printed


def test_a_dry_run_says_which_verdict_is_out_of_reach(audited):
    design = ["dry_run=true", "study=opg", "data.test_size=2000", "data.train_size=2000", "seeds=[0,1,2]"]
    printed = audited(*design, "plan.gap=0.031")
    assert 'seldom say "gap"' in printed and 'The cheapest way to "no gap"' in printed
    assert "seldom" not in audited(*design, "plan.gap=0")


def test_a_dry_run_counts_copies_once_for_the_interval_and_each_time_for_the_steps(audited, own_data):
    rows = [{"question": f"What is {n} + 1?", "answer": n + 1} for n in range(100)]
    design = ["dry_run=true", "study=opg", "train.steps=null", "seeds=[0,1,2]"]
    once, many = (audited(*design, *own_data(rows[20:], rows[:20] * copies)) for copies in (1, 2))
    assert "has 5 steps against" in once and "has 10 steps against" in many
    assert len({line for line in (once + many).splitlines() if "The interval" in line}) == 1


def test_a_dry_run_takes_its_time_from_the_steps_of_an_earlier_run(audited, tmp_path):
    audited()
    folder = runs.folder(tmp_path / "run")
    (folder / "metrics.jsonl").write_text("".join(json.dumps({"step_seconds": each}) + "\n" for each in (100, 60)))
    assert json.loads((folder / "timing.json").read_text())["responses"] == 4
    timing = {"seconds": 200, "scoring_seconds": 20, "responses": 4}
    for arm in (folder, runs.folder(tmp_path / "run", "base")):
        (arm / "timing.json").write_text(json.dumps(timing))
    # Two seeds of 100 steps at 60 s, 60 s to start each, and three scorings of 20 s.
    printed = audited("dry_run=true", "seeds=[0,1]", "train.steps=100", "plan.price=3")
    assert "Time: about 3.4 hours (from the steps timed in" in printed and "Cost: about 10.15 (at 3" in printed


@pytest.mark.parametrize(
    ("benchmark", "pool"), [("math", 12_487), ("gsm8k", 8_792), ("headqa", 5_257), ("deepscaler", 38_000)]
)
@pytest.mark.parametrize("model", ["qwen2.5-3b", "qwen2.5-7b"])
def test_the_presets_can_reach_either_verdict_at_the_papers_gains_if_runs_are_steady(benchmark, pool, model):
    settings = compose({"exp": f"crossfit_{benchmark}", "model": model})
    design, margins = StudySize(settings=settings, train=0, test=pool), settings.report.margins
    base, trained = published_gain(benchmark, settings.model.path)
    assumptions = PowerAssumptions(base=base, trained=trained, seed_sd=0.005, disagreement=0.1)
    found = forecast(replace(assumptions, gap=3 * assumptions.margin(margins)), design.sample_size, margins)
    assert design.fixed_for_no_gap()[1] == [] and min(found.chance_of_gap, found.chance_of_no_gap) >= 0.8
