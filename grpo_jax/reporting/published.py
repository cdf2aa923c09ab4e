"""The figures of Chen et al., "Rethinking RL Evaluation" (arXiv 2510.10541), from the authors' project page."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from grpo_jax.runs.records import Manifest

SOURCE = "the authors' project page of Chen et al., Rethinking RL Evaluation (arXiv 2510.10541)"

COLUMNS = ("Base", "10%", "20%", "50%", "100%", "Oracle", "OPG")
SIZES = {"qwen2.5-3b-instruct": "3B", "qwen2.5-7b-instruct": "7B"}

# In per cent, in the order of COLUMNS.
GRPO = {
    ("math", "3B"): (62.20, 63.88, 65.18, 64.84, 64.62, 64.62, 0.00),
    ("math", "7B"): (68.80, 73.64, 73.28, 73.04, 74.04, 74.00, -0.05),
    ("gsm8k", "3B"): (83.02, 82.95, 83.93, 86.93, 87.04, 87.98, 1.07),
    ("gsm8k", "7B"): (88.40, 88.76, 89.58, 91.14, 91.72, 91.87, 0.16),
    ("deepscaler", "3B"): (33.38, 34.12, 32.68, 35.75, 35.22, 34.95, -0.77),
    ("deepscaler", "7B"): (35.70, 42.05, 42.09, 42.84, 42.36, 42.64, 0.66),
    ("headqa", "3B"): (54.96, 62.98, 65.90, 67.16, 67.24, 67.57, 0.49),
    ("headqa", "7B"): (52.24, 72.94, 72.90, 74.39, 75.20, 75.60, 0.53),
}
SFT_OPG = {
    ("math", "3B"): 22.45,
    ("math", "7B"): 34.58,
    ("gsm8k", "3B"): 4.75,
    ("gsm8k", "7B"): 4.66,
    ("deepscaler", "3B"): 16.50,
    ("deepscaler", "7B"): 36.04,
    ("headqa", "3B"): 25.00,
    ("headqa", "7B"): 32.01,
}


def published_gain(benchmark: str, model: str) -> tuple[float, float] | None:
    """The paper's accuracies of the base model and of GRPO's oracle, as fractions, if it has this setting."""
    figures = GRPO.get((benchmark, _size(model)))
    return figures and (figures[COLUMNS.index("Base")] / 100, figures[COLUMNS.index("Oracle")] / 100)


def published_cells(run: Manifest, method: str) -> dict[str, float]:
    """The published figures by column, where the run has the same model, method and whole benchmark."""
    key = (run.benchmark, _size(run.model))
    if key not in GRPO or _uses_part_of_benchmark(run):
        return {}
    if method == "grpo":
        return dict(zip(COLUMNS, GRPO[key], strict=True))
    return {"OPG": SFT_OPG[key]} if method == "sft" else {}


def published_for(
    run: Manifest, per_cent: Mapping[str, Sequence[float]], *, same_design: bool
) -> dict[str, Any] | None:
    """A stress test's published figures, given by model size, if the run has one of those models and all of MATH."""
    size = _size(run.model)
    if size not in per_cent or run.benchmark not in ("math", "math500") or _uses_part_of_benchmark(run):
        return None
    values = [round(value / 100, 4) for value in per_cent[size]]
    return {"size": size, "values": values, "source": SOURCE, "same_design": same_design}


def source_line(published: Mapping[str, Any] | None, papers_design: str) -> list[str]:
    """The sentence that credits the published figures, if there are any, and says how the design differs."""
    if not published:
        return []
    differs = "" if published["same_design"] else f" Unlike this run, the paper {papers_design}."
    return [f"The published figures, for {published['size']}, are from {published['source']}.{differs}"]


def _size(model: str) -> str:
    return SIZES.get(PurePath(model).name.lower(), "")


def _uses_part_of_benchmark(run: Manifest) -> bool:
    return any(run.config.get("data", {}).get(setting) for setting in ("train_size", "test_size", "levels", "leak"))
