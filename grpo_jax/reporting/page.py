"""report.html: one file with no scripts, which loads nothing from elsewhere."""

import base64
import json
import shlex
from collections.abc import Mapping
from string import ascii_uppercase

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from grpo_jax.reporting import findings, text
from grpo_jax.reporting.summary import Report

LISTED_REPEATS = 50


def render_page(report: Report, figures: Mapping[str, bytes]) -> str:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader("grpo_jax.reporting"), PackageLoader("grpo_jax", "stress")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=text.percent,
        bounds=text.bounds,
        algorithm_title=text.algorithm_title,
        detectable=text.detectable,
        unfinished=text.unfinished,
        number=lambda value: f"{value:,.0f}",
    )
    page = environment.get_template("report.html.jinja").render(
        report,
        comparisons=[each for opg in report["opg"].values() for each in (opg, opg["long_oracle"]) if each],
        figures={name: base64.b64encode(svg).decode() for name, svg in figures.items()},
        command_line=shlex.join(report["command"]),
        settings=json.dumps(report["config"], indent=2, ensure_ascii=False),
        letters=ascii_uppercase,
        report=report,
        findings=findings,
        listed_repeats=LISTED_REPEATS,
    )
    return text.visible(page)
