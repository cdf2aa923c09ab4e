import json
import shutil
from pathlib import Path

import pytest

from grpo_jax.reporting.report import ReportConfig
from grpo_jax.study.report import make_report
from scripts import real_study
from tests.reporting.test_stress_report import shown

ROOT = Path(__file__).parents[1]


def test_the_stored_records_give_the_published_figures(tmp_path):
    shutil.unpack_archive(real_study.STUDIES / "steps_study.tar.xz", tmp_path)
    report = make_report(tmp_path, ReportConfig())
    assert {name: verdict["label"] for name, verdict in report["verdict"].items()} == {"grpo": "gap", "sft": "gap"}
    control = report["controls"]["random_reward"]
    assert control["failed"] and control["beaten"] is None
    assert all("failed as a control" in text and "does more than" not in text for text in shown(report))
    for page in ("README.md", "docs/real_study.md"):
        text = (ROOT / page).read_text().replace("−", "-").translate(str.maketrans("", "", "*%+"))
        for gap in (*report["crossfit"].values(), *report["crossfit_differences"]):
            assert "{:.1f} [{:.1f}, {:.1f}]".format(*(100 * gap[key] for key in ("value", "low", "high"))) in text


@pytest.mark.parametrize("name", ["steps_sizes_128", "steps_sizes_256", "compare_quick"])
def test_the_further_runs_give_their_published_figures(name, tmp_path):
    shutil.unpack_archive(real_study.STUDIES / f"{name}.tar.xz", tmp_path)
    report = make_report(tmp_path, ReportConfig())
    if found := report.get("comparison"):
        page, figures = "comparing", [*found["sets"]["subtraction"]["accuracy"].values(), found["pairs"][2]]
    else:
        page, figures = "real_study", [report["crossfit"]["grpo"], report["crossfit"]["grpo"]["share"]]
    text = (ROOT / f"docs/{page}.md").read_text().replace("−", "-").replace("+", "")
    for figure in figures:
        assert "{:.1f} [{:.1f}, {:.1f}]".format(*(100 * figure[key] for key in ("value", "low", "high"))) in text


def test_storing_a_run_drops_its_responses_and_keeps_its_scores(tmp_path):
    run, stored = ROOT / "tests/releases/0.1.0/run", tmp_path / "stored"
    real_study.store(run, tmp_path / "records.tar.xz")
    shutil.unpack_archive(tmp_path / "records.tar.xz", stored)
    lines = [line for path in stored.rglob("predictions.jsonl") for line in path.read_text().splitlines()]
    assert {json.loads(line)["response"] for line in lines} == {""}
    assert make_report(stored, ReportConfig())["accuracy"] == make_report(run, ReportConfig())["accuracy"]
