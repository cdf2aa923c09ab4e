"""How a part of report.json that this package does not know is shown."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from rich.table import Table

from grpo_jax.reporting.summary import Report


@dataclass(frozen=True, kw_only=True)
class Section:
    """Each function is called only for a report that has the section's key, and computes nothing of its own.

    `findings` are sentences, which the terminal prints under the heading and table of `terminal`. The Jinja file
    `template` sees the report's keys, those sentences as `findings`, and `constants`. A figure is None where the run
    has no data for it. `colours` are those of the roles that the section's arms have.
    """

    findings: Callable[[Report], list[str]]
    terminal: Callable[[Report], tuple[str, Table]]
    template: Path
    constants: Mapping[str, Any] = field(default_factory=dict)
    figures: Mapping[str, Callable[[Report], Figure | None]] = field(default_factory=dict)
    colours: Mapping[str, str] = field(default_factory=dict)


# By their keys in report.json.
Sections = Mapping[str, Section]


def holds(report: Report, key: str) -> bool:
    """A key with a dot lies one level down."""
    group, _, name = key.rpartition(".")
    return name in (report.get(group, {}) if group else report)
