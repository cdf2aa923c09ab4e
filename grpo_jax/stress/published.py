"""Which of the paper's figures a run can stand beside. Each test's folder holds its own."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from grpo_jax.reporting.published import SIZES, SOURCE
from grpo_jax.runs.records import Manifest


def published_for(
    run: Manifest, per_cent: Mapping[str, Sequence[float]], *, same_design: bool
) -> dict[str, Any] | None:
    """`per_cent` is by model size. None unless the run has one of those models, and the whole of MATH."""
    size, data = SIZES.get(PurePath(run.model).name.lower(), ""), run.config.get("data", {})
    is_part = any(data.get(setting) for setting in ("train_size", "test_size", "levels", "leak"))
    if size not in per_cent or run.benchmark not in ("math", "math500") or is_part:
        return None
    values = [round(value / 100, 4) for value in per_cent[size]]
    return {"size": size, "values": values, "source": SOURCE, "same_design": same_design}


def source_line(published: Mapping[str, Any] | None, papers_design: str) -> list[str]:
    if not published:
        return []
    differs = "" if published["same_design"] else f" Unlike this run, the paper {papers_design}."
    return [f"The published figures, for {published['size']}, are from {published['source']}.{differs}"]
