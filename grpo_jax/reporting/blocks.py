"""The plain data that a report is made of. A section returns blocks, and the terminal and the page each render them.

Every string in a block is text, never markup, so a section escapes nothing. The terminal is the short form: it leaves
out figures, subheadings, examples, closed details, and any block, row, column or word that is marked `PageOnly`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from string import ascii_uppercase
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from matplotlib.figure import Figure

from grpo_jax.reporting.summary import Report
from grpo_jax.reporting.text import percent

T = TypeVar("T", covariant=True)
# How many characters of an example's question are shown while it is folded.
SUMMARY_LENGTH = 110


@dataclass(frozen=True)
class PageOnly(Generic[T]):
    item: T


@dataclass(frozen=True)
class TerminalOnly(Generic[T]):
    item: T


Marked: TypeAlias = T | PageOnly[T] | TerminalOnly[T]


@dataclass(frozen=True)
class StyledText:
    text: str
    style: Literal["bold", "muted", "bounds", "file", "tag", "right", "wrong"]


@dataclass(frozen=True)
class ArmName:
    """An arm's name, which the page marks with the colour of its role."""

    text: str
    role: str


@dataclass(frozen=True)
class Percentage:
    """An estimate of report.json, shown out of 100 with its interval. None is shown as a dash."""

    estimate: Mapping[str, Any] | None
    signed: bool = False
    unit: Literal["%", " points"] = "%"


# What a paragraph or a cell holds: one piece of text, or a list of them.
Inline: TypeAlias = "str | StyledText | ArmName | Percentage | Sequence[Marked[Inline]]"
Row: TypeAlias = Sequence[Inline]


@dataclass(frozen=True)
class Paragraph:
    """`verbatim` keeps line breaks and spaces, and `code` also has a box and a fixed-width font."""

    text: Inline
    style: Literal["", "muted", "headline", "verbatim", "code"] = ""


@dataclass(frozen=True)
class Subheading:
    text: str


@dataclass(frozen=True)
class Remark:
    """A labelled line: a warning box on the page, and a row of the list that ends the terminal's report."""

    label: str
    text: str


@dataclass(frozen=True)
class TableColumn:
    """A column of numbers, unless `is_text`. The terminal uses `short_title`, and drops the intervals if `narrow`."""

    title: str
    _: KW_ONLY
    short_title: str = ""
    narrow: bool = False
    is_text: bool = False


@dataclass(frozen=True)
class Table:
    """Every row has a cell for each column, and the first cell names the row. A table without rows is not shown."""

    columns: Sequence[Marked[str | TableColumn]]
    rows: Sequence[Marked[Row]]

    def shown(self, mark: type[PageOnly | TerminalOnly]) -> tuple[list[TableColumn], list[Row]]:
        """The columns and rows of the format that `mark` stands for."""
        kept = [select([column], mark) for column in self.columns]
        columns = [TableColumn(column) if isinstance(column, str) else column for each in kept for column in each]
        rows: list[Row] = select(self.rows, mark)
        return columns, [[cell for cell, each in zip(row, kept, strict=True) if each] for row in rows]


@dataclass(frozen=True)
class SavedFigure:
    """The figure in figures/<name>.svg. It is left out if the run had no data to draw it from."""

    name: str
    caption: str


@dataclass(frozen=True, kw_only=True)
class VerdictCard:
    """An algorithm's verdict. `measure` names the kind of `gap`, and the page shows `facts` without their labels."""

    title: str
    label: str
    measure: str
    gap: Percentage
    facts: Sequence[Marked[Remark]]
    next_steps: Sequence[str]
    next_command: str = ""


@dataclass(frozen=True, kw_only=True)
class AnswerCard:
    """One question of the scorecard, with its answer."""

    title: str
    question: str
    label: str
    finding: str
    caveats: Sequence[str]


@dataclass(frozen=True)
class SideBySide:
    """Columns of blocks, which the terminal and a narrow page put one below the other."""

    columns: Sequence["Blocks"]


@dataclass(frozen=True)
class Details:
    """Blocks that the reader of the page can fold away under a summary. `stacked` is as in a `Section`."""

    summary: str
    blocks: "Blocks"
    _: KW_ONLY
    is_open: bool = False
    stacked: bool = False


@dataclass(frozen=True, kw_only=True)
class ExampleProblem:
    """A problem with models' responses to it, folded away under its id and the start of its question."""

    id: str
    question: str
    blocks: "Blocks"
    is_open: bool
    tag: str = ""


@dataclass(frozen=True)
class Section:
    """A part of the report. `title` heads it on the page, and `terminal_title` in the terminal.

    With `stacked`, the page puts each interval below its value, so that wide tables fit.
    """

    id: str
    blocks: "Blocks"
    _: KW_ONLY
    title: str = ""
    terminal_title: str = ""
    stacked: bool = False


TextBlock: TypeAlias = Paragraph | Subheading | Remark
Container: TypeAlias = Section | SideBySide | Details | ExampleProblem
Block: TypeAlias = TextBlock | Table | SavedFigure | VerdictCard | AnswerCard | Container
Blocks: TypeAlias = Sequence[Marked[Block]]
BlockStream: TypeAlias = Iterator[Marked[Block]]


@dataclass(frozen=True, kw_only=True)
class SectionSpec:
    """What a stress test adds to a report: its section, its figures by name, and the colours of its arms' roles.

    Each function is called only for a report that has the test's key. A figure is None if there is nothing to draw.
    """

    build: Callable[[Report], Section]
    figures: Mapping[str, Callable[[Report], Figure | None]] = field(default_factory=dict)
    colours: Mapping[str, str] = field(default_factory=dict)


# By their keys in report.json.
SectionSpecs: TypeAlias = Mapping[str, SectionSpec]


def select(items: Iterable[Any], mark: type[PageOnly | TerminalOnly]) -> list[Any]:
    """The items that one format shows: those without a mark and, unwrapped, those with its own."""
    return [
        item.item if isinstance(item, mark) else item
        for item in items
        if isinstance(item, mark) or not isinstance(item, PageOnly | TerminalOnly)
    ]


def arm_name(report: Report, name: str) -> ArmName:
    arm = report["arms"][name]
    return ArmName(arm.get("title", name), arm["role"])


def signed(estimate: Mapping[str, Any] | None) -> Percentage:
    """A difference between accuracies, in points."""
    return Percentage(estimate, signed=True, unit=" points")


def relative(estimate: Mapping[str, Any] | None) -> Percentage:
    """A gap that is relative to an accuracy, in per cent."""
    return Percentage(estimate, signed=True)


def fraction(value: float | None, *, signed: bool = False, digits: int = 1) -> Inline:
    """A table's cell for a fraction that has no interval: in per cent or, if it is a `signed` difference, in points."""
    unit = PageOnly(" points" if signed else "%")
    return Percentage(None) if value is None else [percent(value, signed=signed, digits=digits), unit]


def tag(text: str) -> Inline:
    return [PageOnly([" ", StyledText(text, "tag"), " "])]


def explanation(text: str) -> PageOnly[Paragraph]:
    """Small print that tells the reader of the page how to read a section."""
    return PageOnly(Paragraph(text, "muted"))


def choices_and_answer(problem: Mapping[str, Any], note: str = "") -> Blocks:
    """An example's lettered choices, if it has any, and its gold answer."""
    lines: list[Inline] = [f"{ascii_uppercase[index]}. {choice}" for index, choice in enumerate(problem["choices"])]
    if problem["gold"]:
        lines.append(["Answer: ", StyledText(problem["gold"], "bold"), note])
    return [Paragraph(line, "verbatim") for line in lines]


def graded_response(arm: ArmName, record: Mapping[str, Any], note: str = "") -> Blocks:
    """An arm's response to an example, under a line that says whether it was right."""
    mistake = "recited" if record.get("recited") else "wrong"
    score = record["correct"]
    shortfall = f"partly right ({score:.2g})" if score else mistake
    grade = StyledText("right", "right") if score == 1 else StyledText(shortfall, "wrong")
    heading = Paragraph([arm, " ", grade, StyledText(note, "muted")])
    return [heading, Paragraph(record["response"], "code")] if record["response"] else [heading]
