"""Renders blocks in a terminal. All text goes through rich's `Text`, so none of it is read as markup."""

from collections.abc import Iterator, Sequence

import rich.table
from rich import box
from rich.console import Console, RenderableType
from rich.text import Text

from grpo_jax.reporting.blocks import (
    AnswerCard,
    ArmName,
    Blocks,
    Details,
    Inline,
    Paragraph,
    Percentage,
    Remark,
    Section,
    SideBySide,
    StyledText,
    Table,
    TerminalOnly,
    VerdictCard,
    select,
)
from grpo_jax.reporting.text import percent, with_bounds
from grpo_jax.runtime.terminal import visible

LABEL_STYLES = {
    "gap": "bold cyan",
    "no gap": "bold green",
    "yes": "bold green",
    "no": "bold red",
    "inconclusive": "bold yellow",
    "not run": "bold",
}


def print_blocks(blocks: Blocks, console: Console) -> None:
    """Prints the blocks in order, and then all their remarks as one list."""
    remarks = []
    for each in _render(blocks):
        if isinstance(each, Remark):
            remarks.append(each)
        else:
            console.print(each, soft_wrap=isinstance(each, Text) and each.no_wrap)
    if remarks:
        console.print()
        console.print(_labelled(remarks))


def plain(text: str, style: str = "") -> Text:
    return Text(visible(text), style=style)


def _render(blocks: Blocks) -> Iterator[RenderableType | Remark]:
    for block in select(blocks, TerminalOnly):
        match block:
            case Section():
                if block.terminal_title:
                    yield from _render([Paragraph(block.terminal_title, "headline")])
                # A table is what a terminal is scanned for, so it comes before the sentences about it.
                yield from sorted(_render(block.blocks), key=lambda each: not _is_table(each))
            case SideBySide():
                for column in block.columns:
                    yield from _render(column)
            case Details(is_open=True):
                yield from _render(block.blocks)
            case Paragraph(style="headline"):
                yield plain(f"\n{_text(block.text)}", "bold")
            case Paragraph():
                yield plain(_text(block.text), "dim" if block.style == "muted" else "")
            case Table():
                if (table := _table(block)).rows:
                    yield table
            case VerdictCard():
                yield _with_label(f"\n{block.title}: {block.measure} {_text(block.gap)}, ", block.label)
                next_steps = (Remark("Next", step) for step in block.next_steps)
                yield _labelled([*select(block.facts, TerminalOnly), *next_steps])
                if block.next_command:  # A command that is broken into lines cannot be pasted.
                    yield Text(visible(f"$ {block.next_command}"), no_wrap=True)
            case AnswerCard():
                yield _with_label(f"{block.title}: ", block.label)
                caveats = (Remark("Note", caveat) for caveat in block.caveats)
                yield _labelled([Remark("Asks", block.question), Remark("Why", block.finding), *caveats])
            case Remark():
                yield block


def _text(inline: Inline, *, with_unit: bool = True, narrow: bool = False) -> str:
    match inline:
        case str():
            return inline
        case StyledText() | ArmName():
            return inline.text
        case Percentage(estimate=estimate) if estimate is not None:
            if narrow:
                return percent(estimate["value"], signed=inline.signed)
            return with_bounds(estimate, signed=inline.signed, unit=inline.unit if with_unit else "")
        case Percentage():
            return "-"
    return "".join(_text(part, with_unit=with_unit, narrow=narrow) for part in select(inline, TerminalOnly))


def _table(block: Table) -> rich.table.Table:
    columns, rows = block.shown(TerminalOnly)
    table = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 0, 0, 1)
    )
    for index, column in enumerate(columns):
        title = plain(column.short_title or column.title)
        if index == 0 or column.is_text:
            table.add_column(title, overflow="fold")
        else:
            table.add_column(title, justify="right", no_wrap=True)
    for row in rows:
        cells = (_text(cell, with_unit=False, narrow=each.narrow) for cell, each in zip(row, columns, strict=True))
        table.add_row(*map(plain, cells))
    return table


def _is_table(rendered: RenderableType | Remark) -> bool:
    return isinstance(rendered, rich.table.Table) and rendered.show_header


def _with_label(heading: str, label: str) -> Text:
    return plain(heading, "bold") + plain(label, LABEL_STYLES[label])


def _labelled(remarks: Sequence[Remark]) -> rich.table.Table:
    """Two columns, in which a label that repeats the one above it is left out."""
    grid = rich.table.Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    above = None
    for remark in remarks:
        grid.add_row(plain("" if remark.label == above else remark.label), plain(remark.text))
        above = remark.label
    return grid
