"""The stress tests' results in sentences, which the page and the terminal share."""

from collections.abc import Iterable, Mapping
from typing import Any

from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import algorithm_title, percent, unfinished, with_bounds
from grpo_jax.stress.scorecard import ONE_SEED

Section = Mapping[str, Any]

SOURCES = {"dataset": "the data set", "pass_rate": "the base model's pass rate", "judge": "a judge (model-labelled)"}
BALANCED = {
    "hard": "Harder training helps on the balanced set",
    "easy": "Easier training helps on the balanced set",
    None: "No advantage for harder or easier training is shown on the balanced set",
}
TRANSFER = {
    "hard": "Training transfers better from hard to easy",
    "easy": "Training transfers better from easy to hard",
    None: "Neither direction of transfer is shown to be better",
}


def difficulty(report: Report) -> list[str]:
    section, lines = report["difficulty"], []
    for algorithm, found in section["algorithms"].items():
        title, transfer = algorithm_title(algorithm), found["transfer"]
        if transfer is None:
            lines.append(f"{title}: The specialists are compared once all of them have finished.")
            continue
        lines.append(
            f"{title}: {BALANCED[found['balanced_favours']]}: {_points(found['balanced_slope'])} for each level up."
        )
        if transfer["difference"]:
            lines.append(
                f"{title}: {TRANSFER[transfer['favours']]}. Hard-to-easy gains {_points(transfer['hard_to_easy'])} and "
                f"easy-to-hard {_points(transfer['easy_to_hard'])}. The difference is {_points(transfer['difference'])}"
                f", or {_points(transfer['adjusted_difference'])} measured from each level's own specialist."
            )
    return lines + _one_seed(arm for arm in report["arms"].values() if arm["role"] == "specialist")


def distribution(report: Report) -> list[str]:
    section = report["distribution"]
    # Every other arm would be one more chance of a false inversion.
    tested = {name: arm for name, arm in report["arms"].items() if arm["role"] in ("core", "random")}
    lines = [] if "base" in section["accuracy"] else ["Gains need the base model's score, which this run lacks."]
    for name, trend in section["trends"].items():
        if name in tested and trend["losing_bins"]:
            where = f"bin{'s' * (len(trend['losing_bins']) > 1)} {', '.join(map(str, trend['losing_bins']))}"
            inversion = "an inversion" if trend["inversion"] else "but that is not shown to come with distance"
            lines.append(f"{name} is worse than the base model in {where}, {inversion}.")
    for control in section["algorithms"].values():
        if (trend := section["trends"].get(control["core"])) and not trend["losing_bins"]:
            lines.append(f"No inversion is shown for {control['core']}.")
        if difference := control["slope_difference"]:
            course = "is not shown to fare differently with distance from"
            if difference["high"] < 0 or difference["low"] > 0:
                course = f"fares {'worse' if difference['high'] < 0 else 'better'} with distance than"
            lines.append(
                f"The gain of {control['core']} {course} that of {control['random']}: "
                f"the slopes differ by {_points(difference)} a bin."
            )
    return lines + _one_seed(tested.values())


def counterfactual(report: Report) -> list[str]:
    section, lines = report["counterfactual"], []
    weak_base = any(arm["too_weak"] for arm in section["arms"].values() if arm["role"] == "base")
    if written := section["origins"].get("model-written"):
        lines.append(f"{written:,} of the {section['pairs']:,} pairs are model-written.")
    for name, arm in section["arms"].items():
        if arm["too_weak"]:
            lines.append(
                f"{name} is too weak for its drop to mean anything: it is not shown to solve "
                f"{percent(section['least_ordinary_accuracy'], digits=0)}% of the ordinary twins."
            )
        if change := arm["change"]:
            drop = "" if arm["too_weak"] or weak_base else f", the drop by {_points(change['drop'])}"
            lines.append(
                f"Against the base model, {name} moves accuracy under the changed rules by "
                f"{_points(change['changed'])}{drop} and the recitation rate by {_points(change['recitation'])}."
            )
    if section["missing"]:
        lines.append(f"Not yet scored on the pairs: {unfinished(section['missing'])}.")
    return lines + _one_seed(arm for arm in section["arms"].values() if arm["role"] != "base")


def _one_seed(arms: Iterable[Section]) -> list[str]:
    return [ONE_SEED] if any(len(arm["seeds"]) == 1 for arm in arms) else []


def _points(estimate: Mapping[str, float | None]) -> str:
    return with_bounds(estimate, signed=True, unit=" points")
