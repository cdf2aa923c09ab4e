"""The distribution test's figures."""

from matplotlib.figure import Figure

from grpo_jax.reporting.drawing import LEGEND, ROLE_COLOURS, WIDTH, band, in_per_cent, ramp, with_legend
from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import algorithm_title, visible

COLOURS = {"core": "#c2407f", "random": "#b8860b"}


def gain_by_distance(report: Report) -> Figure | None:
    trends = report["distribution"]["trends"]
    arms = {name: report["arms"][name] for name in trends}
    shown = [name for name, arm in arms.items() if arm["role"] in ("core", "random")] or [
        name for name, arm in arms.items() if arm["role"] in ("standard", "oracle") and arm["fraction"] == 1
    ]
    if not shown:
        return None
    algorithms = list(dict.fromkeys(arms[name]["algorithm"] for name in shown))
    figure = Figure(figsize=(WIDTH, 3.6))
    row = figure.subplots(1, len(algorithms), sharey=True, squeeze=False)[0]
    positions = range(1, len(report["distribution"]["bins"]) + 1)
    for algorithm, axes in zip(algorithms, row, strict=True):
        axes.set(title=visible(algorithm_title(algorithm)), xlabel="Bin, from near the core to far", xticks=positions)
        axes.axhline(0, color=ROLE_COLOURS["base"], linestyle="--", linewidth=1, label="base")
    for name in shown:
        role, axes = arms[name]["role"], row[algorithms.index(arms[name]["algorithm"])]
        colour = (ROLE_COLOURS | COLOURS)[role]
        band(axes, positions, trends[name]["gain"], role, colour, squares=role in ("standard", "random"))
    if published := report["distribution"]["published"]:
        row[0].plot(positions, published["values"], "x:", color="black", linewidth=1, label="published")
    row[0].set_ylabel("Gain over the base model")
    in_per_cent(row[0].yaxis)
    return with_legend(figure)


def embedding_map(report: Report) -> Figure | None:
    points = report["distribution"]["map"]
    groups = [("train", points["train"], "#c9ced6", "."), ("core", points["core"], COLOURS["core"], "+")]
    groups += [
        (f"bin {index + 1}", points["bins"][index], colour, ".")
        for index, colour in enumerate(ramp(len(points["bins"])))
    ]
    if not (groups := [group for group in groups if group[1]["x"]]):
        return None
    figure = Figure(figsize=(WIDTH, 3.6))
    axes = figure.subplots()
    for label, group, colour, marker in groups:
        axes.plot(group["x"], group["y"], marker, color=colour, markersize=3.5, markeredgewidth=0.6, label=label)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()
    figure.legend(markerscale=2.2, handletextpad=0.1, **LEGEND)
    return figure
