"""The codes that the stored runs of past releases get. A code is a promise to programs that read report.json."""

from pathlib import Path

import pytest

from grpo_jax.reporting.report import ReportConfig
from grpo_jax.study.report import make_report

RELEASES = Path(__file__).parents[1] / "releases"
CODES = {
    "0.1.0/run": {"caveats": ["one_seed"]},
    "0.1.0-bfloat16/run": {"caveats": ["one_seed"]},
    "f44348a/run": {
        "grpo": ["no_gain"],
        "caveats": ["one_seed"],
        "scorecard": ["easiest_may_be_hard", "balanced", "one_seed", "too_weak"],
    },
    "f44348a/crossfit": {"grpo": ["undefined"]},
    "f44348a/imported": {"external": ["above_margin"]},
}


@pytest.mark.parametrize("run", CODES)
def test_a_stored_run_keeps_its_codes(run):
    report = make_report(RELEASES / run, ReportConfig())
    found = {algorithm: verdict["codes"] for algorithm, verdict in report["verdict"].items()}
    found["caveats"] = report["caveat_codes"]
    found["scorecard"] = [entry["code"] for entry in report.get("scorecard", {}).values()]
    assert {key: codes for key, codes in found.items() if codes} == CODES[run]
