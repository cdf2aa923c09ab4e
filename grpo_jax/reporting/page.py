"""Renders blocks as report.html: one file with no scripts, which loads nothing from elsewhere."""

import base64
from collections.abc import Mapping
from functools import cache, partial

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from grpo_jax.reporting import text
from grpo_jax.reporting.blocks import SUMMARY_LENGTH, PageOnly, SectionSpecs, select
from grpo_jax.reporting.drawing import role_colours
from grpo_jax.reporting.sections import page_blocks, report_kind
from grpo_jax.reporting.summary import Report
from grpo_jax.runtime.terminal import visible


def render_page(report: Report, specs: SectionSpecs, figures: Mapping[str, bytes]) -> str:
    """The whole page, with the SVG `figures`, by name, embedded in it."""
    page = _template().render(
        report=report,
        kind=report_kind(report, specs),
        blocks=page_blocks(report, specs),
        images={name: base64.b64encode(svg).decode() for name, svg in figures.items()},
        colours=role_colours(report, specs),
        summary_length=SUMMARY_LENGTH,
    )
    return visible(page)


@cache
def _template() -> Template:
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
        on_page=partial(select, mark=PageOnly),
        columns_and_rows=lambda table: table.shown(PageOnly),
    )
    environment.tests["a"] = lambda value, name: type(value).__name__ == name
    return environment.get_template("report.html.jinja")
