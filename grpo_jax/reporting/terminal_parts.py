"""Pieces of terminal output. Everything goes through `Text`, so nothing in it is read as markup."""

from rich import box
from rich.table import Table
from rich.text import Text

from grpo_jax.reporting.text import visible


def plain(text: str, style: str = "") -> Text:
    return Text(visible(text), style=style)


def numbers(first: str, *titles: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 0, 0, 1))
    table.add_column(first, overflow="fold")
    for title in titles:
        table.add_column(title, justify="right", no_wrap=True)
    return table


def add_row(table: Table, *cells: str) -> None:
    table.add_row(*map(plain, cells))


def labelled(rows: list[tuple[str, list[str]]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, lines in rows:
        for index, line in enumerate(lines):
            grid.add_row(plain("" if index else label), plain(line))
    return grid
