from dataclasses import replace

import numpy as np
import pytest

from grpo_jax.errors import InputError
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.runs.records import ArmEntry, half_name
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.study.report import make_report, write_report

SEEDS = (0, 1, 2)


@pytest.fixture
def crossed(make_run):
    """SFT gets every problem right that it has seen, and GRPO is no better on those than on others."""
    run_dir = make_run()
    run, pool = RunDir(run_dir).read_manifest(), RunDir(run_dir).read_problems("test")
    halves = {seed: {pool[n].id for n in np.random.default_rng(seed).permutation(400)[:200]} for seed in SEEDS}
    RunDir(run_dir).write_halves({seed: sorted(ids) for seed, ids in halves.items()})
    entries = []
    for algorithm, half in [(algorithm, half) for algorithm in ("grpo", "sft") for half in "ab"]:
        entries.append(ArmEntry(name=half_name(algorithm, half), algorithm=algorithm, role="crossfit", seeds=SEEDS))
        for seed in SEEDS:
            result = RunDir(run_dir).arm("grpo-oracle", seed).read_result()
            recalled = [
                replace(one, correct=True, lenient=True) if (one.id in halves[seed]) == (half == "a") else one
                for one in result.predictions
            ]
            result = replace(result, effort=replace(result.effort, problems=200))
            result = replace(result, predictions=recalled) if algorithm == "sft" else result
            RunDir(run_dir).arm(entries[-1].name, seed).write_result(result)
    RunDir(run_dir).write_manifest(replace(run, study="crossfit", arms=(run.arms[0], *entries)), [], pool)
    return run_dir


def test_each_algorithm_has_its_gap_its_course_and_its_verdict(crossed, console):
    report = write_report(crossed, ReportConfig(), console)
    assert {name: verdict["label"] for name, verdict in report["verdict"].items()} == {"grpo": "no gap", "sft": "gap"}
    sft, (difference,) = report["crossfit"]["sft"], report["crossfit_differences"]
    assert [(point["passes"], round(point["value"], 2)) for point in sft["curve"]] == [(4, 0), (8, 0), (12, 0.4)]
    assert (sft["share"]["value"], difference["value"]) == pytest.approx((0.5, -0.4), abs=0.01)
    assert (crossed / "figures/crossfit.pdf").exists()
    assert "What having seen a problem is worth" in (crossed / "report.html").read_text()


def test_only_splits_with_both_models_count(crossed):
    RunDir(crossed).arm("sft-half-a", 0).mark_unfinished()
    RunDir(crossed).arm("sft-half-b", 2).mark_unfinished()
    report = make_report(crossed, ReportConfig())
    assert (report["crossfit"]["sft"]["splits"], report["verdict"]["sft"]["label"]) == (1, "gap")
    assert report["crossfit"]["sft"]["value"] == pytest.approx(0.4, abs=0.01)


def test_one_split_shows_a_gap_with_a_caveat_and_rules_none_out(crossed):
    run, pool = RunDir(crossed).read_manifest(), RunDir(crossed).read_problems("test")
    RunDir(crossed).write_manifest(replace(run, arms=tuple(replace(arm, seeds=(0,)) for arm in run.arms)), [], pool)
    report = make_report(crossed, ReportConfig())
    sft, grpo = report["verdict"]["sft"], report["verdict"]["grpo"]
    assert (sft["label"], report["caveat_codes"], report["caveats"]) == ("gap", ["one_seed"], sft["caveats"])
    assert (grpo["label"], grpo["codes"], grpo["next_command"][-1]) == ("inconclusive", ["one_seed"], "seeds=[0,1,2]")
    assert grpo["bound"] == pytest.approx(1 - 0.025 ** (1 / 400), rel=0.05)


def test_halves_of_other_problems_are_refused(crossed):
    RunDir(crossed).write_halves({seed: ["stray"] for seed in SEEDS})
    with pytest.raises(InputError, match=r"halves\.json does not say"):
        make_report(crossed, ReportConfig())
