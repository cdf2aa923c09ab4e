"""report.html: one file with no scripts, which loads nothing from elsewhere."""

import base64
import json
import shlex
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from string import ascii_uppercase

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from grpo_jax.reporting import text
from grpo_jax.reporting.drawing import DEFAULT_COLOUR, role_colours
from grpo_jax.reporting.section import Sections, holds
from grpo_jax.reporting.summary import Report

LISTED_REPEATS = 50


def render_page(report: Report, sections: Sections, figures: Mapping[str, bytes]) -> str:
    shared = report | {
        "figures": {name: base64.b64encode(svg).decode() for name, svg in figures.items()},
        "letters": ascii_uppercase,
    }
    rendered = [
        _compiled(section.template).render(shared, findings=section.findings(report), **section.constants)
        for key, section in sections.items()
        if holds(report, key)
    ]
    page = (
        _environment()
        .get_template("report.html.jinja")
        .render(
            shared,
            sections=rendered,
            colours={
                role: colour for role, colour in role_colours(report, sections).items() if colour != DEFAULT_COLOUR
            },
            comparisons=[each for opg in report["opg"].values() for each in (opg, opg["long_oracle"]) if each],
            command_line=shlex.join(report["command"]),
            settings=json.dumps(report["config"], indent=2, ensure_ascii=False),
            listed_repeats=LISTED_REPEATS,
        )
    )
    return text.visible(page)


@cache
def _compiled(template: Path) -> Template:
    return _environment().from_string(template.read_text(encoding="utf-8"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("grpo_jax.reporting"),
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
        with_seeds=text.with_seeds,
        share_of_gain=text.share_of_gain,
        number=lambda value: f"{value:,.0f}",
    )
    return environment
