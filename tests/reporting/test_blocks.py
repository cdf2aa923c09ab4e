"""What each format makes of the same blocks."""

from grpo_jax.reporting.blocks import (
    AnswerCard,
    ArmName,
    Details,
    ExampleProblem,
    PageOnly,
    Paragraph,
    Percentage,
    Remark,
    SavedFigure,
    Section,
    SectionSpec,
    SideBySide,
    StyledText,
    Subheading,
    Table,
    TableColumn,
    TerminalOnly,
    VerdictCard,
)
from grpo_jax.reporting.page import render_page
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.reporting.terminal import print_blocks
from grpo_jax.study.report import make_report

HALF = Percentage({"value": 0.5, "low": 0.4, "high": 0.6})


def on_page(run_dir, section):
    report = make_report(run_dir, ReportConfig(examples=0))
    page = render_page(report, {"model": SectionSpec(build=lambda _: section)}, {"drawn": b"<svg/>"})
    return page.partition('<section id="own"')[2].partition("</section>")[0]


def test_each_format_shows_only_its_own_blocks_rows_columns_and_words(make_run, console):
    columns = ["Arm", PageOnly("Hidden"), TableColumn("Long title", short_title="Short", narrow=True), "Whole"]
    rows = [[["one", PageOnly(" more"), TerminalOnly("!")], "hidden", HALF, HALF], PageOnly(["two", "", "", ""])]
    blocks = [
        Remark("Note", "Last."),
        Paragraph("Both."),
        TerminalOnly(Paragraph("Brief.")),
        Table(columns, rows),
        Table(["Empty"], []),
        Details("Folded", [Paragraph("Inside.")]),
        SavedFigure("undrawn", "No data."),
    ]
    section = Section("own", blocks, title="Title", terminal_title="Heading")
    print_blocks([section], console)
    lines = [" ".join(line.split()) for line in console.file.getvalue().splitlines() if line.strip("─ ")]
    assert lines == ["Heading", "Arm Short Whole", "one! 50.0 50.0 [40.0, 60.0]", "Both.", "Brief.", "Note Last."]

    page = on_page(make_run(problems=5), section)
    assert all(text in page for text in ("Title", "Long title", "one more<", ">hidden<", ">two<", "Inside.", "Last."))
    assert not any(text in page for text in ("Heading", "Short", "Brief.", "Empty", "No data."))


def test_markup_stays_text_in_every_kind_of_block(make_run, console):
    bad = '"><x>[red]\x1b'
    inline = [bad, StyledText(bad, "bold"), ArmName(bad, bad)]
    blocks = [
        Paragraph(inline),
        Paragraph(bad, "code"),
        Subheading(bad),
        Remark(bad, bad),
        Table([bad], [[inline]]),
        SavedFigure("drawn", bad),
        VerdictCard(title=bad, label="gap", measure=bad, gap=HALF, facts=[Remark(bad, bad)], next_steps=[bad]),
        SideBySide([[AnswerCard(title=bad, question=bad, label="yes", finding=bad, caveats=[bad])]]),
        Details(bad, [ExampleProblem(id=bad, question=bad, tag=bad, blocks=[Paragraph(bad)], is_open=True)]),
    ]
    section = Section("own", blocks, title=bad, terminal_title=bad)
    print_blocks([section], console)
    printed, page = console.file.getvalue(), on_page(make_run(problems=5), section)
    assert "\x1b" not in printed + page and "<x>" not in page
    assert printed.count("<x>") == printed.count("<x>[red]\\x1b") > 15
    assert page.count("&#34;&gt;&lt;x&gt;[red]\\x1b") > 25
