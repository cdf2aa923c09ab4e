import io
import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from rich.console import Console

from grpo_jax.errors import InputError
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.reporting.summary import summarise
from grpo_jax.runs.arm_dir import ResultDir
from grpo_jax.runs.identity import problems_fingerprint
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.stats.arms import load_run
from grpo_jax.study.report import write_report

HOSTILE = "<script>alert(1)</script> [bold red]x[/] =cmd() $\\frac{$ \x1b[2J \ud800"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def summary(run_dir):
    return summarise(load_run(run_dir), margins=ReportConfig().margins, examples=5)


def rewrite(run_dir, change):
    folder = RunDir(run_dir).arm("grpo-oracle", 1).path
    ResultDir(folder).write_result(change(ResultDir(folder).read_result()))


def test_a_full_study_gives_json_a_page_figures_and_a_narrow_terminal_table(make_run, console):
    extra = {("grpo", "standard", 0.1): (0.4,), ("grpo", "long-oracle", 1.0): (0.7, 0.8, 0.8)}
    run_dir = make_run(oracle=(0.5, 0.7, 0.8), extra=extra, noise=0, repeats=4, samples=2, problems=100)
    report = write_report(run_dir, ReportConfig(), console)

    assert json.loads((run_dir / "report.json").read_text()) == report
    assert report["accuracy"]["grpo-standard"]["value"] == pytest.approx(0.6)
    assert report["gain"]["grpo-oracle"]["value"] == pytest.approx(0.6)
    assert report["opg"]["grpo"]["low"] < report["opg"]["grpo"]["value"] == pytest.approx(0.25)
    assert report["leakage"]["exact"] == 4
    assert [point["step"] for point in report["arms"]["grpo-oracle"]["curve"]] == [0, 100, 200, 300]
    assert list(report["arms"]["base"]["pass_at_k"]) == ["1", "2"]
    assert report["disagreements"]["grpo"]["ahead"] == {"grpo-standard": 0, "grpo-oracle": 20}

    figures = {path.stem: path.read_bytes()[:4] for path in (run_dir / "figures").glob("*.pdf")}
    assert figures == dict.fromkeys(("accuracy", "opg", "learning_curves", "train_fraction"), b"%PDF")
    page = Page(run_dir / "report.html")
    assert [link[:5] for link in page.links] == ["data:"] * 4
    assert page.text.index("GRPO: gap") < page.text.index("Gain over base") < page.text.index("python 'a b'")
    printed = console.file.getvalue()
    assert "GRPO: OPG +25.0%" in printed
    assert any("grpo-long-oracle" in line and "+60.0" in line for line in printed.splitlines())


NO_GAP = ["below_margin", "levelled_off"]
LONG = ("grpo", "long-oracle", 1.0)


@pytest.mark.parametrize(
    ("options", "label", "codes"),
    [
        ({}, "no gap", NO_GAP),
        ({"oracle": (0.5, 0.7, 0.9)}, "gap", ["above_margin"]),
        ({"oracle": (0.9,), "seeds": (0,)}, "inconclusive", ["one_seed"]),
        ({"standard": (0.6,) * 5}, "inconclusive", ["fewer_steps"]),
        ({"config": {"train": {"prompts_per_step": 1}}}, "inconclusive", ["partly_trained"]),
        ({"oracle": (0.3, 0.45, 0.6)}, "inconclusive", ["not_levelled_off"]),
        ({"base": 0.6}, "inconclusive", ["no_gain"]),
        ({"base": 0.6, "standard": (0.2,)}, "inconclusive", ["no_gain"]),
        ({"standard": (0.9,)}, "inconclusive", ["standard_ahead"]),
        ({"noise": 0.3}, "inconclusive", ["wide_interval"]),
        ({"oracle": (-1,)}, "inconclusive", ["undefined"]),
        ({"repeats": 400}, "inconclusive", ["leaked"]),
        ({"repeats": 300, "oracle": (0.9,)}, "inconclusive", ["leaked"]),
        ({"repeats": 20}, "no gap", NO_GAP),
        ({"extra": {LONG: (0.9,)}}, "gap", ["above_margin"]),
        ({"oracle": (0.6,), "extra": {LONG: (0.6, 0.6, 0.6)}}, "no gap", NO_GAP),
    ],
)
def test_the_verdict_follows_the_evidence(make_run, options, label, codes):
    report = summary(make_run(**options))
    verdict = report["verdict"]["grpo"]
    assert (verdict["label"], verdict["codes"]) == (label, codes)
    assert len(verdict["next_steps"]) == (label == "inconclusive")
    assert report["leakage"]["leaked"] == (codes == ["leaked"])


@pytest.mark.parametrize(
    ("options", "setting"),
    [
        ({"oracle": (0.6,)}, "evaluation.curve_points=6"),
        ({"oracle": (0.3, 0.45, 0.6)}, "study.long_oracle=true"),
        ({"extra": {LONG: (0.3, 0.45, 0.6)}}, "study.long_oracle_factor"),
        ({"seeds": (7,)}, "seeds=[7,0,1]"),
        ({"noise": 0.3}, "dry_run=true plan.pilot="),
    ],
)
def test_an_inconclusive_verdict_names_the_setting_to_change(make_run, options, setting):
    assert setting in " ".join(summary(make_run(**options))["verdict"]["grpo"]["next_steps"])


def test_an_inconclusive_report_gives_a_bound_in_points_and_the_runs_own_command_changed(make_run, console):
    command = ("python", "-m", "grpo_jax.train", "evaluation.curve_points=1", "prompt.instruction=Add up.", "run_dir=a")
    command += ("--config-dir", "mine")
    run_dir = make_run(oracle=(0.6,), command=command, noise=0)
    verdict = write_report(run_dir, ReportConfig(), console)["verdict"]["grpo"]
    assert verdict["bound"] == pytest.approx(1 - 0.025 ** (1 / 400))
    expected = f"python -m grpo_jax.train 'prompt.instruction=Add up.' evaluation.curve_points=6 run_dir={run_dir}_2"
    expected += " --config-dir mine"
    page = Page(run_dir / "report.html").text
    for text in (console.file.getvalue(), page):
        assert expected in text and "at most 0.9 points, or 2% of the gain" in " ".join(text.split())
    assert "+40.0 points" in page and "+40.0%" not in page and "OPG +0.0%" in page


def test_an_arm_that_never_had_a_gradient_is_named_once_and_supports_no_verdict(make_run, console):
    run_dir = make_run(oracle=(0.9,))
    for seed, flat in enumerate((0.5, 1.0, 0.5)):
        (RunDir(run_dir).arm("grpo-standard", seed).path / "metrics.jsonl").write_text(f'{{"flat_groups": {flat}}}\n')
    report = write_report(run_dir, ReportConfig(), console)
    assert report["verdict"]["grpo"]["codes"] == ["no_gradient"]
    assert report["caveat_codes"] == ["no_gradient"]
    assert Page(run_dir / "report.html").text.count("grpo-standard (seed 1)") == 1


def test_a_caveat_that_two_verdicts_share_is_said_once(make_run, console):
    run_dir = make_run(extra={("sft", "standard", 1.0): (0.6,), ("sft", "oracle", 1.0): (0.6,) * 3})
    report = write_report(run_dir, ReportConfig(), console)
    assert [verdict["label"] for verdict in report["verdict"].values()] == ["no gap"] * 2
    assert report["caveat_codes"] == ["may_still_rank"]
    assert Page(run_dir / "report.html").text.count(report["caveats"][0]) == 1


def test_copies_of_a_problem_count_as_samples_of_it(make_run):
    run_dir = make_run(oracle=(0.5, 0.7, 0.7), problems=30, noise=0.2)
    once, test = summary(run_dir), RunDir(run_dir).read_problems("test")

    def copied(items):
        return [replace(item, id=f"{item.id}/{n}" if n else item.id) for item in items for n in range(1 + len(item.id))]

    RunDir(run_dir).write_manifest(
        RunDir(run_dir).read_manifest(), RunDir(run_dir).read_problems("train"), copied(test)
    )
    for folder in run_dir.glob("arms/*/*"):
        result = ResultDir(folder).read_result()
        scoring = replace(result.scoring, problems=problems_fingerprint(copied(test)), problem_count=len(copied(test)))
        ResultDir(folder).write_result(
            replace(result, scoring=scoring, predictions=copied(result.predictions), curve=copied(result.curve))
        )
    many = summary(run_dir)
    assert (many["copies"], many["caveat_codes"][-1]) == (200, "copies")
    for key in ("problems", "accuracy", "gain", "pairs", "disagreements"):
        assert many[key] == once[key]
    assert many["verdict"]["grpo"]["gap"] == once["verdict"]["grpo"]["gap"]


def test_the_gap_without_repeats_leaves_out_just_those_problems(make_run):
    run_dir = make_run(oracle=(0.9,), repeats=100, seeds=(0,))
    standard, oracle = (
        sum(record.correct for record in RunDir(run_dir).arm(arm, 0).read_result().predictions[:300])
        for arm in ("grpo-standard", "grpo-oracle")
    )
    assert summary(run_dir)["opg"]["grpo"]["without_repeats"]["value"] == pytest.approx(1 - standard / oracle)


def test_records_are_paired_by_id_and_not_by_position(make_run):
    run_dir = make_run(problems=50, noise=0.1)
    before = summary(run_dir)
    rewrite(run_dir, lambda result: replace(result, predictions=result.predictions[::-1], curve=result.curve[::-1]))
    assert summary(run_dir) == before


@pytest.mark.parametrize("problems", [1, 10])
def test_an_oracle_at_zero_is_null_in_json_and_undefined_in_words(make_run, console, problems):
    run_dir = make_run(oracle=(-1, -1, -1), problems=problems)
    assert write_report(run_dir, ReportConfig(), console)["opg"]["grpo"]["value"] is None
    assert "OPG undefined" in console.file.getvalue()
    assert "OPG undefined" in Page(run_dir / "report.html").text


@pytest.mark.parametrize("unfinished", ["grpo-oracle/seed2", "grpo-oracle/*", "grpo-*/*", "*/*"])
def test_an_unfinished_run_reports_what_is_there_and_names_the_rest(make_run, console, unfinished):
    run_dir = make_run(problems=20, oracle=(0.6,))
    for marker in run_dir.glob(f"arms/{unfinished}/result.json"):
        marker.unlink()
    report = write_report(run_dir, ReportConfig(), console)
    assert report["missing"]["grpo-oracle"][-1] == 2
    assert ("grpo" in report["opg"]) == unfinished.endswith("seed2")
    assert ("unfinished" in report["caveat_codes"]) == bool(report["verdict"])
    assert ("base" in report["accuracy"]) == (unfinished != "*/*")
    assert "Unfinished" in console.file.getvalue()
    assert "grpo-oracle (seed" in Page(run_dir / "report.html").text


@pytest.mark.parametrize(
    "change", [{"problems": "other"}, {"prompt": {}}, {"decoding": {"temperature": 1.0}}, {"grader": "choice"}]
)
def test_arms_scored_in_different_ways_are_refused(make_run, change):
    run_dir = make_run(problems=10)
    rewrite(run_dir, lambda result: replace(result, scoring=replace(result.scoring, **change)))
    with pytest.raises(InputError, match=rf"grpo-oracle/seed1/result\.json .* differ in {next(iter(change))}"):
        summary(run_dir)


def test_records_of_an_unknown_problem_are_refused(make_run):
    run_dir = make_run(problems=10)
    rewrite(run_dir, lambda r: replace(r, predictions=[replace(r.predictions[0], id="stray"), *r.predictions[1:]]))
    with pytest.raises(InputError, match=r"seed1/predictions\.jsonl holds other problems.*'stray'"):
        summary(run_dir)


def test_a_changed_test_set_is_refused(make_run):
    run_dir = make_run(problems=10)
    RunDir(run_dir).write_manifest(RunDir(run_dir).read_manifest(), [], RunDir(run_dir).read_problems("train"))
    with pytest.raises(InputError, match=r"other problems than those in .*test\.jsonl"):
        summary(run_dir)


def test_markup_from_a_model_or_a_user_stays_text(make_run):
    run_dir = make_run(oracle=(0.9,), problems=20, response=HOSTILE, model=HOSTILE, notes=(HOSTILE,))
    console = Console(file=io.StringIO(), width=200, force_terminal=True)
    write_report(run_dir, ReportConfig(examples=1), console)
    shown = "<script>alert(1)</script> [bold red]x[/] =cmd() $\\frac{$ \\x1b[2J \\ud800"
    page = Page(run_dir / "report.html")
    assert "script" not in page.tags
    assert page.text.count(shown) == len(["title", "heading", "note", "standard's response", "oracle's response"])
    assert console.file.getvalue().count(shown) == 2
    assert "\x1b[2J" not in console.file.getvalue()


@pytest.mark.parametrize("setting", [{"margin": 0}, {"margin": 3}, {"margin": float("nan")}, {"examples": -1}])
def test_settings_out_of_range_are_refused(setting):
    with pytest.raises(InputError, match=f"report.{next(iter(setting))}"):
        ReportConfig(**setting)
