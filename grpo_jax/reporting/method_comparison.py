"""The report's section on which method is better, and its figure."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from matplotlib.figure import Figure

from grpo_jax.reporting.blocks import (
    Block,
    Marked,
    PageOnly,
    Paragraph,
    Percentage,
    Row,
    SavedFigure,
    Section,
    Table,
    TableColumn,
    signed,
)
from grpo_jax.reporting.drawing import DEFAULT_COLOUR, estimates_by_row
from grpo_jax.reporting.text import percent

Comparison = Mapping[str, Any]


def comparison_section(found: Comparison) -> Section:
    sets = found["sets"]
    ranking: list[Row] = [
        [
            method["title"],
            str(method["seeds"]),
            Percentage(method["accuracy"]),
            *(Percentage(each["accuracy"][name]) for each in sets.values()),
            ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in method["settings"].items()),
        ]
        for name, method in found["methods"].items()
    ]
    pairs: list[Row] = [
        [
            _title(found, pair),
            [signed(pair), " shown" * pair["separated"]],
            *([signed(other), f" {other['status']}"] for other in pair["elsewhere"].values()),
        ]
        for pair in found["pairs"]
    ]
    changes = PageOnly(TableColumn("Changes", is_text=True))
    blocks: list[Marked[Block]] = [
        *map(Paragraph, _findings(found)),
        Table(["Method", "Seeds", "Test split", *sets, changes], ranking),
        Table(["Difference", "Test split", *sets], pairs),
        Paragraph("The intervals of differences hold for all pairs at once, over problems and seeds.", "muted"),
        SavedFigure("comparison", "Differences between methods on the test split. The band is the resolution."),
    ]
    return Section("comparison", blocks, title="Which method is better?", terminal_title="Which method is better?")


def draw_comparison(found: Comparison | None) -> Figure | None:
    if found is None:
        return None
    rows = {_title(found, pair): [pair] for pair in found["pairs"]}
    figure = estimates_by_row(rows, ["difference"], "Difference in accuracy", points=True)
    if figure and (resolution := found["resolution"]) and resolution < 1:
        figure.axes[0].axvspan(-resolution, resolution, color=DEFAULT_COLOUR, alpha=0.12, linewidth=0, zorder=0)
    return figure


def _findings(found: Comparison) -> Iterator[str]:
    titles = {name: method["title"] for name, method in found["methods"].items()}
    if unlike := found.get("scored_differently"):
        yield f"These runs were not scored alike, so a difference may be due to {', '.join(unlike)}."
    if found["resolution"] is None:
        yield "With one seed of a method, luck cannot be told from a difference. Train each with three seeds or more."
        return
    for name, title in titles.items():
        if beaten := [titles[one["second"]] for one in found["pairs"] if one["first"] == name and one["separated"]]:
            yield f"{title} is better than {', '.join(beaten)} on the test split."
    if not any(pair["separated"] for pair in found["pairs"]):
        yield "No method is shown to be better than another on the test split."
    for pair in found["pairs"]:
        for title in (title for title, other in pair["elsewhere"].items() if other["status"] == "reversed"):
            yield f"On {title} that is reversed: {titles[pair['second']]} is better than {titles[pair['first']]}."
    wanted, seeds = percent(found["wanted_difference"]), found["seeds_needed"]
    plan = f"takes {seeds} seeds of each method" if seeds else "takes more test problems, and not only more seeds"
    size = "is too small to detect any difference"
    if found["resolution"] < 1:
        size = f"detects a difference of {percent(found['resolution'])} points four times in five"
    yield f"Resolution: this design {size}. To detect {wanted} points {plan}."


def _title(found: Comparison, pair: Mapping[str, Any]) -> str:
    return f"{found['methods'][pair['first']]['title']} less {found['methods'][pair['second']]['title']}"
