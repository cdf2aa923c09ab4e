"""A report under the names that the user gave its run."""

from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import algorithm_title
from grpo_jax.runs.names import DisplayNames


def named(report: Report, names: DisplayNames) -> Report:
    """Arms keep their keys, and a named one gains a `title` to be shown by."""
    by_role = {"base": names.base, "standard": names.standard, "oracle": names.oracle}
    several = len({arm["algorithm"] for arm in report["arms"].values()} - {None}) > 1
    arms = dict(report["arms"])
    for key, arm in arms.items():
        if title := by_role.get(arm["role"]):
            share = f", {100 * arm['fraction']:g}%" if arm["fraction"] < 1 else ""
            algorithm = f" ({algorithm_title(arm['algorithm'])})" if several and arm["algorithm"] else ""
            arms[key] = arm | {"title": f"{title}{share}{algorithm}"}
    return report | {
        "model": names.model or report["model"],
        "benchmark": names.benchmark or report["benchmark"],
        "arms": arms,
    }
