"""The sections that every study shares, each a function from report.json's values to blocks, and their order."""

import json
import shlex
from collections.abc import Sequence
from typing import Any

from grpo_jax.reporting.blocks import (
    SUMMARY_LENGTH,
    AnswerCard,
    Block,
    Blocks,
    BlockStream,
    Details,
    ExampleProblem,
    Marked,
    PageOnly,
    Paragraph,
    Percentage,
    Remark,
    Row,
    SavedFigure,
    Section,
    SectionSpecs,
    SideBySide,
    StyledText,
    Subheading,
    Table,
    TableColumn,
    TerminalOnly,
    VerdictCard,
    arm_name,
    choices_and_answer,
    explanation,
    fraction,
    graded_response,
    relative,
    signed,
)
from grpo_jax.reporting.method_comparison import comparison_section
from grpo_jax.reporting.summary import Report, has_key
from grpo_jax.reporting.text import algorithm_title, percent, with_bounds, with_seeds

LISTED_REPEATS = 50
MOST_OPEN_PAIRS = 10


def page_blocks(report: Report, specs: SectionSpecs) -> Blocks:
    """The whole report, in the page's order."""
    opening = (warnings, scorecard, verdicts, caveats, cross_fitting, comparison, accuracy)
    closing = (training, power, leakage, disagreements, how_to_repeat)
    return [
        *(block for section in opening for block in section(report)),
        *stress_tests(report, specs),
        *(block for section in closing for block in section(report)),
    ]


def terminal_blocks(report: Report, specs: SectionSpecs) -> Blocks:
    """The report in the terminal's order, without the sections that only the page has."""
    opening = (scorecard, accuracy, verdicts, cross_fitting, comparison)
    closing = (leakage, warnings, caveats, how_to_repeat)
    return [
        Paragraph(f"{report['model']} on {report['benchmark']}, {report['problems']:,} test problems", "headline"),
        *(block for section in opening for block in section(report)),
        *stress_tests(report, specs),
        *(block for section in closing for block in section(report)),
    ]


def stress_tests(report: Report, specs: SectionSpecs) -> Blocks:
    sections = [spec.build(report) for key, spec in specs.items() if has_key(report, key)]
    rule = "Below, brackets are still 95% intervals, but a difference from zero is a finding only at 99%."
    return [TerminalOnly(Paragraph("")), Paragraph(rule, "muted"), *sections] if sections else []


def report_kind(report: Report, specs: SectionSpecs) -> str:
    """What the page calls the report, above its title."""
    if "scorecard" in report:
        return "Benchmark audit"
    if report["study"] == "compare":
        return "Comparison of methods"
    if report["opg"]:
        return "Oracle Performance Gap"
    if "crossfit" in report:
        return "Cross-fitted gap"
    return "Stress test" if any(has_key(report, key) for key in specs) else "Test accuracy"


def warnings(report: Report) -> BlockStream:
    """What the report lacks, and whether the test split has leaked."""
    if report["missing"]:
        yield Remark("Unfinished", f"Not in this report: {with_seeds(report['missing'])}.")
    if (found := report["leakage"]) and found["leaked"]:
        share = percent(found["share"], digits=0)
        yield PageOnly(Remark("Leaked", f"{share}% of the test problems repeat a training problem."))
    if "scorecard" not in report:
        for test, reason in report.get("not_run", {}).items():
            yield Remark("Not run", f"The {test} test. {reason}")


def caveats(report: Report) -> Blocks:
    return [Remark("Note", caveat) for caveat in report["caveats"]]


def scorecard(report: Report) -> BlockStream:
    if "scorecard" not in report:
        return
    cards = [
        [AnswerCard(**{key: entry[key] for key in ("title", "question", "label", "finding", "caveats")})]
        for entry in report["scorecard"].values()
    ]
    blank_line = TerminalOnly(Paragraph(""))
    yield Section("scorecard", [blank_line, SideBySide(cards), blank_line])


def verdicts(report: Report) -> BlockStream:
    if not report["verdict"]:
        return
    blocks: list[Marked[Block]] = [SideBySide([[_verdict_card(report, algorithm)] for algorithm in report["verdict"]])]
    if report["opg"]:
        blocks.append(
            explanation(
                "The standard arm trains on the train split and the oracle on the test split itself. Both are scored "
                "on the test split, and OPG = (oracle − standard) / oracle."
            )
        )
    yield Section("verdict", blocks)


def _verdict_card(report: Report, algorithm: str) -> VerdictCard:
    if gap := report["opg"].get(algorithm):
        measure, oracle, details = "OPG", "oracle", _opg_details(gap)
        seeds = min(len(report["arms"][gap[role]]["seeds"]) for role in ("standard", "oracle"))
    else:
        gap = report["crossfit"][algorithm]
        measure, oracle, details = "cross-fitted gap", "seen half", _cross_fitting_details(gap)
        seeds = gap["splits"]
    verdict, facts = report["verdict"][algorithm], []
    if verdict["bound"] is not None:
        facts.append(Remark("Bound", _bound_in_words(verdict, seeds)))
    elif gap["share"]["value"] is not None:
        share = with_bounds(gap["share"], unit="%")
        facts.append(Remark("Share", f"That is {share} of the {oracle}'s gain over the base model."))
    return VerdictCard(
        title=algorithm_title(report, algorithm),
        label=verdict["label"],
        measure=measure,
        gap=relative(gap),
        # The page has whole sections for these details.
        facts=[*facts, *map(TerminalOnly, details), *(Remark("Why", reason) for reason in verdict["reasons"])],
        next_steps=verdict["next_steps"],
        next_command=shlex.join(verdict["next_command"]),
    )


def _bound_in_words(verdict: dict[str, Any], seeds: int) -> str:
    scope = "In these runs alone" if seeds == 1 else "At this budget"
    share = verdict["share"]["high"]
    of_gain = f", or {percent(share, digits=0)}% of the gain" if share is not None and 0 < share < 1 else ""
    return f"{scope}, having seen the test problems is worth at most {percent(verdict['bound'])} points{of_gain}."


def _opg_details(opg: dict[str, Any]) -> list[Remark]:
    long = opg["long_oracle"]
    return [Remark("Long", f"OPG {with_bounds(long, signed=True, unit='%')} with the long oracle.")] if long else []


def _cross_fitting_details(gap: dict[str, Any]) -> list[Remark]:
    details = [Remark("Scores", f"{with_bounds(gap['seen'])} seen, and {with_bounds(gap['unseen'])} unseen.")]
    if len(gap["curve"]) > 1:
        for point in gap["curve"]:
            passes = f", {point['passes']:.1f} passes" if point["passes"] else ""
            details.append(
                Remark("Course", f"step {point['step']}{passes}: {with_bounds(point, signed=True, unit='%')}")
            )
    return details


def cross_fitting(report: Report) -> BlockStream:
    if not (gaps := report.get("crossfit")):
        return
    method = (
        "Each split divides the problems into two halves at random, and trains one model on each. Both are scored on "
        "every problem, and the gap is (seen − unseen) / seen. It cannot show a difference between a train and a test "
        "split."
    )
    rows: list[Row] = [
        [
            algorithm_title(report, algorithm),
            str(gap["splits"]),
            Percentage(gap["seen"]),
            Percentage(gap["unseen"]),
            relative(gap),
            ", ".join(percent(value, signed=True) for value in gap["by_split"]),
        ]
        for algorithm, gap in gaps.items()
    ]
    table = Table(["Algorithm", "Splits", "Seen", "Unseen", "Gap", "Gap in each split"], rows)
    blocks: list[Marked[Block]] = [PageOnly(Paragraph(method)), PageOnly(table)]
    for each in report["crossfit_differences"]:
        first, second = algorithm_title(report, each["first"]), algorithm_title(report, each["second"])
        blocks.append(Paragraph([f"{first}'s gap less {second}'s: ", relative(each)], "headline"))
    if repeats := next(iter(gaps.values()))["repeats"]:
        blocks.append(PageOnly(Paragraph(f"{repeats:,} problems repeat one in the other half, and count as leaked.")))
    caption = "Accuracy on seen and unseen problems, and the cross-fitted gap as training goes on."
    yield Section("crossfit", [*blocks, SavedFigure("crossfit", caption)], title="What having seen a problem is worth")


def comparison(report: Report) -> Blocks:
    return [comparison_section(report["comparison"])] if "comparison" in report else []


def accuracy(report: Report) -> BlockStream:
    if not (arms := report["arms"]):
        return
    columns: list[Marked[str | TableColumn]] = [
        "Arm",
        "Seeds",
        "Accuracy",
        "Gain over base",
        TableColumn("Lenient", narrow=True),
        TableColumn("Cut off", short_title="Cut"),
        PageOnly("Timed out"),
    ]
    rows: list[Row] = [
        [
            arm_name(report, name),
            str(len(arm["seeds"])),
            Percentage(report["accuracy"][name]),
            signed(report["gain"][name]) if name in report["gain"] else [PageOnly(Percentage(None))],
            Percentage(arm["lenient"]),
            fraction(arm["cut_off"]),
            str(arm["timed_out"]),
        ]
        for name, arm in arms.items()
    ]
    figures = [
        [SavedFigure("accuracy", "Accuracy of each arm. Where there are several seeds, ticks mark them.")],
        [SavedFigure("opg", "The gap between each oracle and its standard arm.")],
    ]
    blocks: list[Marked[Block]] = [
        Table(columns, rows),
        TerminalOnly(Paragraph("Accuracy in per cent and gains in points, with 95% intervals.", "muted")),
        explanation(
            "Gains are paired by problem. Lenient grading forgives the answer's format: where only the "
            "strict accuracy rose, the model learnt a format."
        ),
        *_pass_at_k(report),
        SideBySide(figures),
    ]
    if timed_out := sum(arm["timed_out"] for arm in arms.values()):
        blocks.append(TerminalOnly(Remark("Grading", f"{timed_out:,} responses timed out and count as wrong.")))
    yield Section("accuracy", blocks, title="Accuracy")


def _pass_at_k(report: Report) -> BlockStream:
    by_arm = {name: arm["pass_at_k"] for name, arm in report["arms"].items()}
    if len(ks := list(next(iter(by_arm.values())))) == 1:
        return
    yield Subheading("pass@k")
    rows: list[Row] = [[arm_name(report, name), *map(Percentage, by_k.values())] for name, by_k in by_arm.items()]
    yield PageOnly(Table(["k", *ks], rows))
    for name, by_k in by_arm.items():
        yield TerminalOnly(Remark(f"pass@{ks[-1]}", f"{name} {with_bounds(by_k[ks[-1]])}"))


def training(report: Report) -> BlockStream:
    """The learning curves, whether each oracle levelled off, and what each arm's training took."""
    rows: list[Row] = [
        [arm_name(report, name), *("–" if amount is None else f"{amount:,.0f}" for amount in arm["effort"].values())]
        for name, arm in report["arms"].items()
        if arm["effort"]
    ]
    if not rows:
        return
    figures = [
        [SavedFigure("learning_curves", "Learning curves on the test split, from the base model on.")],
        [SavedFigure("train_fraction", "The standard arm, trained on nested subsets of the train split.")],
    ]
    blocks: list[Block] = [SideBySide(figures)]
    for gap in _oracle_gaps(report):
        has = "has" if gap["plateau"]["status"] == "level" else "is not shown to have"
        blocks.append(Paragraph([arm_name(report, gap["oracle"]), f" {has} levelled off: {gap['plateau']['reason']}."]))
    blocks.append(Table(["For each seed", "Problems", "Steps", "Updates", "Tokens", "Seconds"], rows))
    yield Section("training", blocks, title="Training")


def power(report: Report) -> BlockStream:
    """How small a gap the run could detect, and which pairs of arms differ significantly."""
    if not (pairs := report["pairs"]):
        return
    rows: list[Row] = [
        [
            [arm_name(report, pair["higher"]), " over ", arm_name(report, pair["lower"])],
            signed(pair["difference"]),
            "< 0.001" if pair["p_value"] < 0.001 else f"{pair['p_value']:.3f}",
            "yes" if pair["separated"] else "no",
        ]
        for pair in pairs
    ]
    separated = Details(
        f"The benchmark separates {sum(pair['separated'] for pair in pairs)} of {len(pairs)} pairs of arms",
        [Table(["Pair", "Difference", "p (Holm)", "Separated"], rows)],
        is_open=len(pairs) <= MOST_OPEN_PAIRS,
    )
    detectable = [
        Paragraph(["With ", arm_name(report, opg["oracle"]), f", this run {_can_detect(opg['detectable_gap'])}."])
        for opg in report["opg"].values()
        if opg["detectable_gap"] is not None
    ]
    yield Section("power", [*detectable, separated], title="What this benchmark can tell apart")


def leakage(report: Report) -> BlockStream:
    """The test problems that repeat training ones. A cross-fitted run has no train split to check."""
    if "crossfit" in report:
        return
    if not (found := report["leakage"]):
        unchecked = Paragraph("Not checked: this run has no record of the training problems.")
        yield PageOnly(Section("leakage", [unchecked], title="Leakage"))
        return
    exact, near = f"{found['exact']:,} exact", f"{found['near']:,} near"
    counts = f"{exact} and {near} repeats of training problems in the test set."
    yield TerminalOnly(Remark("Leakage", f"Leaked: {counts}" if found["leaked"] else counts))

    stems = f"{found['stem']:,} more share only a stem, and are not counted. " if found["stem"] else ""
    blocks: list[Block] = [
        Paragraph(
            [
                "Repeats of training problems in the test set: ",
                [StyledText(exact, "bold"), " and ", StyledText(near, "bold")],
                f", or {percent(found['share'])}% of it. {stems}This check cannot see the model's pretraining data.",
            ]
        )
    ]
    if found["share"]:
        rows: list[Row] = [
            [arm_name(report, gap["oracle"]), relative(gap), relative(gap["without_repeats"])]
            for gap in _oracle_gaps(report)
        ]
        blocks.append(Table(["Oracle", "OPG, all problems", "OPG without repeats"], rows))
    if found["repeats"]:
        blocks.append(_repeated_problems(found["repeats"]))
    yield PageOnly(Section("leakage", blocks, title="Leakage"))


def _repeated_problems(repeats: Sequence[dict[str, str]]) -> Details:
    rows: list[Row] = [
        [
            repeat["kind"],
            [StyledText(repeat["test_id"], "file"), " ", repeat["test_question"]],
            [StyledText(repeat["train_id"], "file"), " ", repeat["train_question"]],
        ]
        for repeat in repeats[:LISTED_REPEATS]
    ]
    columns = [TableColumn(title, is_text=True) for title in ("Kind", "Test problem", "Training problem")]
    rest = f": the first {LISTED_REPEATS}, with the rest in report.json" if len(repeats) > LISTED_REPEATS else ""
    return Details(f"The repeats{rest}", [Table(columns, rows)])


def disagreements(report: Report) -> BlockStream:
    """For each algorithm, the problems on which its arms differ most, with their responses."""
    for algorithm, found in report["disagreements"].items():
        if not found:
            continue
        examples = [_disagreement(report, each, is_open=index == 0) for index, each in enumerate(found["examples"])]
        leads: Row = [
            [arm_name(report, name), f" does better on {count:,} of the problems. "]
            for name, count in found["ahead"].items()
        ]
        introduction = Paragraph([*leads, f"The {len(examples)} widest differences:" if examples else ""])
        title = f"{algorithm_title(report, algorithm)}: where the arms disagree"
        yield Section(f"disagreements-{algorithm}", [introduction, *examples], title=title)


def _disagreement(report: Report, example: dict[str, Any], *, is_open: bool) -> ExampleProblem:
    question, responses = example["question"], []
    for name, record in example["responses"].items():
        note = f" in seed {record['seed']}; {percent(record['share_correct'], digits=0)}% right overall"
        responses.append(graded_response(arm_name(report, name), record, note))
    in_full = [Paragraph(question, "verbatim")] if len(question) > SUMMARY_LENGTH else []
    blocks = [*in_full, *choices_and_answer(example), SideBySide(responses)]
    return ExampleProblem(id=example["id"], question=question, blocks=blocks, is_open=is_open)


def how_to_repeat(report: Report) -> BlockStream:
    if report["command"]:
        command = Paragraph(shlex.join(report["command"]), "code")
    else:
        command = Paragraph(["It was started from Python, by ", StyledText("audit", "file"), "."])
    settings = Details("All settings", [Paragraph(json.dumps(report["config"], indent=2, ensure_ascii=False), "code")])
    yield PageOnly(Section("repeat", [command, *map(Paragraph, report["notes"]), settings], title="Repeat this run"))
    for note in report["notes"]:
        yield TerminalOnly(Remark("Note", note))


def _oracle_gaps(report: Report) -> list[dict[str, Any]]:
    return [gap for opg in report["opg"].values() for gap in (opg, opg["long_oracle"]) if gap]


def _can_detect(gap: float) -> str:
    return f"could detect a gap of {percent(gap)}% or more" if gap <= 1 else "is too small to detect any gap reliably"
