import io
import json
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

from grpo_jax.errors import InputError
from grpo_jax.reporting.page import render_page
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.reporting.sections import terminal_blocks
from grpo_jax.reporting.table import write_table
from grpo_jax.reporting.terminal import print_blocks
from grpo_jax.runs.arm_dir import ResultDir
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.stress.registry import read_designs
from grpo_jax.study.report import make_report, report_sections, write_report
from tests.reporting.audits import BY_LEVEL, FULL, build_audit, specialists, without_gradient
from tests.reporting.test_report import HOSTILE, Page

SMALL = {"sizes": (10,) * 5, "pair_count": 12}
TRAINED = {"base": BY_LEVEL, "grpo-standard": BY_LEVEL}
TWO = (0, 1)


def summary(run_dir):
    return make_report(run_dir, ReportConfig(examples=4))


def shown(report):
    console = Console(file=io.StringIO(), width=2000)
    print_blocks(terminal_blocks(report, report_sections()), console)
    return console.file.getvalue(), render_page(report, report_sections(), {})


def values(estimates):
    return [estimate["value"] for estimate in estimates]


def twins_folder(run_dir):
    return RunDir(run_dir).arm("grpo-standard", 0).of_set("counterfactual").path


def test_an_audit_opens_with_its_scorecard_and_keeps_the_other_sections_right(tmp_path, console):
    report = write_report(build_audit(tmp_path, FULL, seeds=TWO), ReportConfig(examples=3), console)

    assert json.loads((tmp_path / "report.json").read_text()) == report
    assert [entry["label"] for entry in report["scorecard"].values()] == ["yes", "yes", "no", "no"]
    assert report["difficulty"]["unlabelled"] == 1
    assert values(report["distribution"]["opg"]["grpo"]) == pytest.approx([0.5, 1 / 6, 0, 0, 0])
    assert len({example["family"] for example in report["counterfactual"]["examples"]}) == 3
    assert all(each["changed"]["responses"]["base"]["recited"] for each in report["counterfactual"]["examples"])
    figures = {path.stem for path in (tmp_path / "figures").glob("*.pdf")}
    assert figures == {"accuracy", "opg", "learning_curves", "difficulty_matrix", "gain_by_distance", "embedding_map"}
    printed = console.file.getvalue()
    for text in (Page(tmp_path / "report.html").text, printed):
        assert text.index("Sufficient difficulty") < min(text.index("GRPO: "), text.index("Gain over base"))
        assert all(words in text for words in ("model-labelled", "model-written", "an inversion"))
    assert "…" not in printed

    write_table([tmp_path], tmp_path, ReportConfig(), console)
    row = next(line for line in (tmp_path / "table.md").read_text().splitlines() if "GRPO" in line)
    assert f"{100 * report['accuracy']['grpo-standard']['value']:.2f}" in row
    assert f"{100 * report['accuracy']['grpo-random']['value']:.2f}" not in row


def test_identical_specialists_show_no_advantage_though_p_cross_rises(tmp_path):
    scores = [0.949, 0.904, 0.806, 0.755, 0.567]
    arms = {"base": scores, **specialists([scores] * 5)}
    run_dir = build_audit(tmp_path, arms, tests=("difficulty",), sizes=(1000,) * 5, study="difficulty", seeds=TWO)
    report = summary(run_dir)
    found = report["difficulty"]["algorithms"]["grpo"]
    p_cross = values(each["p_cross"] for each in found["specialists"])
    assert p_cross == sorted(p_cross)
    assert (p_cross[0], p_cross[-1]) == pytest.approx((0.7580, 0.8535))
    assert values(each["base_p_cross"] for each in found["specialists"]) == p_cross
    nothing = [each[key] for each in found["specialists"] for key in ("p_cross_gain", "gap")]
    nothing += [found["balanced_slope"], found["transfer"]["difference"], found["transfer"]["adjusted_difference"]]
    assert all(each["low"] < 0 < each["high"] and abs(each["value"]) < 1e-12 for each in nothing)
    assert found["balanced_favours"] is found["transfer"]["favours"] is None
    assert all("No advantage for harder" in text for text in shown(report))
    assert not report.keys() & {"scorecard", "distribution", "counterfactual"}


def test_planted_effects_of_difficulty_are_recovered_with_three_unequal_levels(tmp_path):
    arms = {"base": 0.3, **specialists([[0.5, 0.3, 0.3], [0.5, 0.5, 0.3], [0.5, 0.5, 0.5]])}
    section = summary(build_audit(tmp_path, arms, tests=("difficulty",), sizes=(200, 100, 100), seeds=TWO))[
        "difficulty"
    ]
    found = section["algorithms"]["grpo"]
    assert values(section["arms"]["grpo-level2"]["accuracy"]) == pytest.approx([0.5, 0.5, 0.3])
    assert values(each["gap"] for each in found["specialists"]) == pytest.approx([0, 0.1, 0.2])
    assert values(each["p_cross_gain"] for each in found["specialists"]) == pytest.approx([0, 0.1, 0.2])
    assert found["balanced_slope"]["value"] == pytest.approx(0.2 / 3)
    assert values([found["transfer"]["easy_to_hard"], found["transfer"]["hard_to_easy"]]) == pytest.approx([0, 0.2])
    assert found["balanced_favours"] == found["transfer"]["favours"] == "hard"


@pytest.mark.parametrize(
    ("seeds", "idle", "code"),
    [((0,), (), "one_seed"), (TWO, (1,), "no_gradient")],
)
def test_one_seed_or_no_gradient_gives_figures_and_no_finding(tmp_path, seeds, idle, code):
    arms = {"base": 0.4, "grpo-core": [0.7, 0.5, 0.1], "grpo-random": 0.5, **specialists([0.8, 0.6, 0.4])}
    build_audit(tmp_path, arms, tests=("difficulty", "distribution"), sizes=(60,) * 3, seeds=seeds)
    for name in ("grpo-core", "grpo-level3"):
        without_gradient(tmp_path, name, idle)
    report = summary(tmp_path)
    found, trend = report["difficulty"]["algorithms"]["grpo"], report["distribution"]["trends"]["grpo-core"]
    assert found["balanced_slope"]["high"] < 0 and trend["gain"][-1]["high"] < 0
    assert found["balanced_favours"] is found["transfer"]["favours"] is None
    assert not (trend["inversion"] or trend["losing_bins"])
    entry = report["scorecard"]["distributional_robustness"]
    assert (entry["label"], entry["code"]) == ("inconclusive", code)
    for text in shown(report):
        assert not any(claim in text for claim in ("training helps", "transfers better", "inversion", "fares worse"))


def test_a_standard_arm_with_no_gradient_answers_nothing(tmp_path):
    without_gradient(build_audit(tmp_path, TRAINED), "grpo-standard", (0,))
    assert {entry["label"] for entry in summary(tmp_path)["scorecard"].values()} == {"inconclusive", "not run"}


def test_a_caveat_is_said_once(tmp_path):
    twins = dict.fromkeys(FULL, (0, 0, 0))
    for text in shown(summary(build_audit(tmp_path, FULL, twins=twins, **SMALL))):
        for words in (
            "levels are model-labelled",
            "pairs are model-written",
            "too weak for its drop",
            "ne seed",
        ):
            assert text.count(words) == 1, words


@pytest.mark.parametrize(
    ("scores", "sizes", "labels", "codes"),
    [
        (BY_LEVEL, (50,) * 5, ["yes", "yes"], ["room_to_fail", "balanced"]),
        (0.98, (50,) * 5, ["no", "yes"], ["all_levels_easy", "balanced"]),
        (0.0, (50,) * 5, ["inconclusive", "yes"], ["easiest_may_be_hard", "balanced"]),
        ([0.9, 0.8], (50, 50), ["inconclusive", "yes"], ["hardest_may_be_easy", "balanced"]),
        ([0.9, 0.2], (400, 50), ["yes", "no"], ["room_to_fail", "skewed"]),
        ([0.5, 0.5], (100, 50), ["yes", "yes"], ["room_to_fail", "balanced"]),
        ([0.5, 0.5], (40, 20), ["yes", "inconclusive"], ["room_to_fail", "wide_interval"]),
    ],
)
def test_the_scorecard_on_difficulty_and_balance(tmp_path, scores, sizes, labels, codes):
    card = summary(build_audit(tmp_path, {"grpo-standard": scores}, tests=("difficulty",), sizes=sizes))["scorecard"]
    assert [card["sufficient_difficulty"]["label"], card["balanced_evaluation"]["label"]] == labels
    assert [card["sufficient_difficulty"]["code"], card["balanced_evaluation"]["code"]] == codes


@pytest.mark.parametrize(
    ("core", "random", "label", "code"),
    [
        ([0.7, 0.5, 0.2], 0.5, "no", "inversion"),
        ([0.7, 0.5, 0.2], [0.7, 0.5, 0.2], "inconclusive", "gain_fades"),
        ([0.7, 0.5, 0.2], None, "inconclusive", "gain_fades"),
        ([0.9, 0.6, 0.4], 0.6, "no", "gain_fades"),
        ([0.9, 0.6, 0.4], [0.9, 0.6, 0.4], "inconclusive", "gain_fades"),
        ([0.9, 0.6, 0.4], None, "inconclusive", "gain_fades"),
        (0.8, 0.8, "yes", "gain_lasts"),
        (0.4, 0.4, "inconclusive", "no_gain"),
        (0.1, 0.4, "inconclusive", "no_gain"),
        ([0.8, 0.1, 0.8], 0.8, "inconclusive", "losing_bin"),
        ([0.6, 0.55, 0.5], 0.6, "inconclusive", "wide_interval"),
    ],
)
def test_the_scorecard_on_distribution(tmp_path, core, random, label, code):
    arms = {"base": 0.4, "grpo-core": core} | ({"grpo-random": random} if random else {})
    report = summary(build_audit(tmp_path, arms, tests=("distribution",), sizes=(100,) * 3, seeds=TWO))
    entry, trend = report["scorecard"]["distributional_robustness"], report["distribution"]["trends"]["grpo-core"]
    assert (entry["label"], entry["code"]) == (label, code)
    assert values(trend["gain"]) == pytest.approx(np.broadcast_to(core, 3) - 0.4)
    assert trend["inversion"] == (code == "inversion")


@pytest.mark.parametrize(
    ("policy", "label", "code"),
    [
        ((1, 0, 1), "no", "accuracy_drops"),
        ((1, 1, 0), "yes", "accuracy_lasts"),
        ((0.1, 0, 0.1), "inconclusive", "too_weak"),
        ((0, 0, 0), "inconclusive", "too_weak"),
        ((0.8, 0.78, 0), "inconclusive", "wide_interval"),
    ],
)
def test_a_reciter_an_exact_solver_and_a_weak_model(tmp_path, policy, label, code):
    run_dir = build_audit(
        tmp_path, TRAINED, twins={"grpo-standard": policy}, tests=("counterfactual",), sizes=(2, 2, 2, 2, 2)
    )
    report = summary(run_dir)
    arm, (ordinary, changed, recited) = report["counterfactual"]["arms"]["grpo-standard"], policy
    keys, truth = (
        ("ordinary", "changed", "drop", "recitation"),
        np.array([ordinary, changed, ordinary - changed, recited]),
    )
    assert values(arm[key] for key in keys) == pytest.approx(truth)
    assert values(arm["change"][key] for key in keys) == pytest.approx(truth - [0.8, 0.4, 0.4, 0.3])
    assert [group["pairs"] for by in ("by_family", "by_level") for group in arm[by].values()] == [50] * 5
    assert np.mean(values(group["drop"] for group in arm["by_family"].values())) == pytest.approx(truth[2])
    entry = report["scorecard"]["counterfactual_reasoning"]
    assert (entry["label"], entry["code"]) == (label, code)
    assert all(("too weak for its drop" in text) == (code == "too_weak") for text in shown(report))


@pytest.mark.parametrize(
    "unfinished",
    ["base/*", "grpo-level3/*", "grpo-core/*", "grpo-random/*", "grpo-standard/*/sets/*", "grpo*/*", "*/*"],
)
def test_an_unfinished_audit_reports_what_is_there(tmp_path, unfinished):
    run_dir = build_audit(tmp_path, FULL, **SMALL)
    for marker in run_dir.glob(f"arms/{unfinished}/result.json"):
        marker.unlink()
    report = summary(run_dir)
    absent = [entry["label"] == "not run" for entry in report["scorecard"].values()]
    untrained = unfinished in ("grpo*/*", "*/*")
    assert absent[0] == absent[1] == untrained
    assert absent[2] == (untrained or unfinished in ("base/*", "grpo-core/*"))
    assert absent[3] == (untrained or "sets" in unfinished)
    assert all("Unfinished" in text or "Not yet scored" in text for text in shown(report))
    if unfinished == "grpo-level3/*":
        assert report["difficulty"]["algorithms"]["grpo"]["balanced_slope"] is None
        assert "unfinished" not in str(report["verdict"])


@pytest.mark.parametrize(
    ("names", "figures"),
    [
        (["base"], set()),
        (["external-standard"], set()),
        (["base", "external-standard"], {"gain_by_distance"}),
        (["grpo-level1", "grpo-level2", "grpo-core"], {"learning_curves"}),
    ],
)
def test_runs_with_no_opg_no_base_or_only_a_base(tmp_path, console, names, figures):
    run_dir = build_audit(tmp_path, dict.fromkeys(names, 0.5), study="evaluate", sizes=(10, 10), pair_count=12)
    if "learning_curves" in figures:
        for folder in run_dir.glob("arms/*/seed0"):
            result = ResultDir(folder).read_result()
            ResultDir(folder).write_result(
                replace(result, curve=result.curve + [replace(r, step=5) for r in result.curve])
            )
    report = write_report(run_dir, ReportConfig(), console)
    assert not report["opg"]
    assert list(report["difficulty"]["arms"]) == list(report["distribution"]["accuracy"]) == names
    assert report["scorecard"]["distributional_robustness"]["label"] == "not run"
    assert report["scorecard"]["sufficient_difficulty"]["arms"] == ([] if "grpo-core" in names else names[-1:])
    drawn = {path.stem for path in (run_dir / "figures").glob("*.svg")}
    assert drawn == {"accuracy", "difficulty_matrix", "embedding_map", *figures}


@pytest.mark.parametrize("study", ["audit", "evaluate"])
def test_a_test_that_was_not_run_gives_its_reason(tmp_path, study):
    not_run = {"difficulty": "The data has no levels."}
    report = summary(build_audit(tmp_path, TRAINED, tests=("counterfactual",), not_run=not_run, study=study, **SMALL))
    assert "difficulty" not in report
    assert ("scorecard" in report) == (study == "audit")
    assert all("The data has no levels." in text for text in shown(report))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda r: replace(r, scoring=replace(r.scoring, grader="other")), "differ in grader"),
        (lambda r: replace(r, scoring=replace(r.scoring, problems="other")), "differ in problems"),
        (lambda r: replace(r, predictions=[replace(r.predictions[0], id="stray"), *r.predictions[1:]]), "'stray'"),
        (lambda r: replace(r, predictions=[replace(each, recited=None) for each in r.predictions]), "was recited"),
        (lambda r: replace(r, predictions=[replace(each, step=7) for each in r.predictions]), "at step 7"),
    ],
)
def test_counterfactual_records_that_were_scored_otherwise_are_refused(tmp_path, change, words):
    folder = twins_folder(build_audit(tmp_path, TRAINED, **SMALL))
    ResultDir(folder).write_result(change(ResultDir(folder).read_result()))
    with pytest.raises(InputError, match=words):
        summary(tmp_path)


@pytest.mark.parametrize(
    ("test", "change", "words"),
    [
        ("counterfactual", lambda d: replace(d, pairs=d.pairs[1:]), "other problems than those in .*designs.json"),
        ("counterfactual", lambda d: replace(d, pairs=d.pairs * 2), "the same id"),
        ("difficulty", lambda d: replace(d, levels=(*d.levels, 6)), "a level with no test problems"),
        ("distribution", lambda d: replace(d, bins=(*d.bins, ("stray",))), "'stray' in a bin"),
        ("distribution", lambda d: replace(d, bins=d.bins * 2), "twice"),
    ],
)
def test_a_design_that_does_not_fit_the_records_is_refused(tmp_path, test, change, words):
    designs = read_designs(RunDir(build_audit(tmp_path, TRAINED, **SMALL)))
    RunDir(tmp_path).write_designs(replace(designs, by_test=designs.by_test | {test: change(designs.by_test[test])}))
    with pytest.raises(InputError, match=words):
        summary(tmp_path)


def test_markup_in_pairs_responses_and_names_stays_text(tmp_path):
    not_run = {"distribution": HOSTILE}
    tests = ("difficulty", "counterfactual")
    printed, page = shown(summary(build_audit(tmp_path, TRAINED, text=HOSTILE, tests=tests, not_run=not_run, **SMALL)))
    assert "<script" not in page
    assert page.count("&lt;script&gt;") > 20
    assert "[bold red]x[/]" in printed
    assert "\x1b" not in printed + page


@pytest.mark.parametrize(
    ("changes", "figures"),
    [
        ({"model": "Qwen/Qwen2.5-7B-Instruct"}, {"84.1", "-2.5", "41.2"}),
        ({"model": "Qwen/Qwen2.5-3B-Instruct"}, {"-3.", "36.0"}),
        ({"model": "Qwen/Qwen2.5-7B-Instruct", "config": {"data": {"test_size": 50}}}, set()),
        ({"model": "Qwen/Qwen2.5-7B"}, set()),
    ],
)
def test_the_papers_figures_stand_beside_a_run_of_its_model_on_math(tmp_path, changes, figures):
    run = replace(RunDir(build_audit(tmp_path, FULL, **SMALL)).read_manifest(), benchmark="math", **changes)
    RunDir(tmp_path).write_manifest(run, *(RunDir(tmp_path).read_problems(split) for split in ("train", "test")))
    report = summary(tmp_path)
    published = [report[test]["published"] for test in ("difficulty", "distribution", "counterfactual")]
    assert sum(map(bool, published)) == len(figures)
    for text in shown(report):
        assert text.count("The published figures") == len(figures) and all(figure in text for figure in figures)
        assert ("Unlike this run, the paper took distance in t-SNE" in text) == bool(figures)
