"""The rule that gives a verdict: gap, no gap or inconclusive. docs/statistics.md states it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from grpo_jax.stats.advice import NextStep, NextSteps
from grpo_jax.stats.evidence import ArmScores, VerdictEvidence
from grpo_jax.stats.margin import Margin
from grpo_jax.stats.opg import Gap

WHOLESALE_LEAK = 0.5
MOST_CUT_OFF = 0.1
# Of the other arm's steps, and of the oracle's own problems.
NEARLY_ALL = 0.9

# Programs and tests match on these, so the wording can change but a code cannot. docs/statistics.md lists them.
ReasonCode = Literal[
    "above_margin",
    "below_margin",
    "levelled_off",
    "leaked",
    "undefined",
    "one_seed",
    "no_gradient",
    "standard_ahead",
    "ceiling",
    "wide_interval",
    "no_base",
    "no_gain",
    "gain_is_format",
    "cut_off",
    "partly_trained",
    "fewer_steps",
    "not_levelled_off",
    "standard_got_worse",
    "may_still_rank",
    "taken_on_trust",
    "base_cut_off",
    "unfinished",
    "copies",
]


Label = Literal["gap", "no gap", "inconclusive"]
# With these, the oracle's lead says nothing of what seeing a problem is worth.
NO_BOUND = ("leaked", "undefined", "no_gradient", "standard_ahead")


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Whether training on the test problems gives a gap, and why.

    `gap` is the one that was judged, against `margin`. `share` is that gap as a share of the oracle's gain.
    `codes` has a stable code for each of the `reasons`, and `caveat_codes` one for each of the `caveats`.

    An inconclusive verdict has one reason and one next step, which `next_command` takes where a command can. Its
    `bound` is the most accuracy that having seen the test problems is worth at this budget.
    """

    label: Label
    gap: Gap
    share: Gap
    margin: Margin
    bound: float | None
    reasons: list[str]
    codes: list[ReasonCode]
    caveats: list[str]
    caveat_codes: list[ReasonCode]
    next_steps: list[str]
    next_command: list[str]


class Reason(NamedTuple):
    """A reason for a verdict or a caveat to it, with what to do next if it keeps the verdict open."""

    code: ReasonCode
    text: str
    next_step: NextStep | None = None


def decide(evidence: VerdictEvidence, advice: NextSteps) -> Verdict:
    """Gives "gap" or "no gap" if the interval clears the margin and nothing else explains it, else "inconclusive"."""
    label: Label
    measured, limit = _gap_in_words(evidence), _margin_in_words(evidence)
    if obstacle := _obstacle(evidence, advice):
        label, reasons, caveats = "inconclusive", [obstacle], []
    elif _is_above_margin(evidence):
        text = f"{measured}, wholly above {limit}: having trained on a problem is worth more than the margin."
        label, reasons, caveats = "gap", [Reason("above_margin", text)], list(_caveats_to_a_gap(evidence))
    else:
        text = f"{measured}, wholly below {limit}: having trained on a problem is worth less than the margin."
        level = f"The {evidence.oracle.name} learnt, and has levelled off: {evidence.plateau.reason}."
        reasons = [Reason("below_margin", text), Reason("levelled_off", level)]
        label, caveats = "no gap", list(_caveats_to_no_gap(evidence))
    next_step = obstacle and obstacle.next_step
    return Verdict(
        label=label,
        gap=evidence.gap,
        share=evidence.share,
        margin=evidence.margin,
        bound=evidence.bound if obstacle and obstacle.code not in NO_BOUND else None,
        reasons=[reason.text for reason in reasons],
        codes=[reason.code for reason in reasons],
        caveats=[caveat.text for caveat in caveats],
        caveat_codes=[caveat.code for caveat in caveats],
        next_steps=[next_step.text] if next_step else [],
        next_command=list(next_step.command) if next_step else [],
    )


def _is_above_margin(evidence: VerdictEvidence) -> bool:
    return evidence.gap.low is not None and evidence.gap.low > evidence.margin.value


def _gap_in_words(evidence: VerdictEvidence) -> str:
    without = ", without the repeated problems," if evidence.leaked_share else ""
    return f"The {evidence.oracle.name}'s gap{without} is {evidence.gap}"


def _margin_in_words(evidence: VerdictEvidence) -> str:
    margin, share = evidence.margin, f"{100 * evidence.margins.share:g}%"
    basis = {
        "accuracy": "",
        "gain": f" ({share} of the {evidence.oracle.name}'s gain)",
        "errors": f" ({share} of the {evidence.standard.name}'s errors)",
    }
    return f"the margin of {100 * margin.value:.2g}%{basis[margin.basis]}"


def _obstacle(evidence: VerdictEvidence, advice: NextSteps) -> Reason | None:
    """Finds the first thing that keeps the verdict open. Those that would waste any further run come first."""
    standard, oracle, base = evidence.standard, evidence.oracle, evidence.base
    if (evidence.leaked_share or 0) >= WHOLESALE_LEAK:
        text = (
            f"The test split has leaked: {evidence.leaked_share:.0%} of its problems repeat a training problem, "
            f"so the {standard.name} is an oracle too."
        )
        return Reason("leaked", text, advice.remove_repeats)
    if evidence.gap.value is None:
        cause = "too few problems are left" if oracle.correct.any() else f"the {oracle.name} scores 0"
        return Reason("undefined", f"The gap is undefined, because {cause}.", advice.read_responses)
    if idle := " or the ".join(side.name for side in (standard, oracle) if side.idle):
        return Reason("no_gradient", f"A run of the {idle} never had a gradient.", advice.varying_rewards)
    if base and not oracle.beats(base):
        return Reason("no_gain", f"The {oracle.name} shows no clear gain over the base model.", advice.train_longer)
    if base and oracle.gained_only_format(base):
        text = f"When the answers' format is forgiven, no clear gain is left in the {oracle.name}."
        return Reason("gain_is_format", text, advice.teach_format)
    is_gap = _is_above_margin(evidence)
    if evidence.fewest_seeds == 1 and evidence.in_a is None:
        text = "With one seed, the intervals leave out how much training varies, so luck cannot be told from an effect."
        return Reason("one_seed", text, advice.more_seeds)
    if evidence.fewest_seeds == 1 and not is_gap:
        text = f"One split can show a gap above {_margin_in_words(evidence)}, but cannot rule one out."
        return Reason("one_seed", text, advice.more_seeds)
    return None if is_gap else _obstacle_to_no_gap(evidence, advice)


def _obstacle_to_no_gap(evidence: VerdictEvidence, advice: NextSteps) -> Reason | None:
    standard, oracle, gap, margin = evidence.standard, evidence.oracle, evidence.gap, evidence.margin
    measured, limit = _gap_in_words(evidence), _margin_in_words(evidence)
    assert gap.value is not None and gap.high is not None
    if gap.high >= margin.value and margin.basis == "errors":
        text = f"At {standard.correct.mean():.1%} the {standard.name} is near the ceiling, which leaves {limit}."
        return Reason("ceiling", text, advice.harder_problems)
    if gap.high >= margin.value:
        text = f"{measured}: too wide an interval to put it above or below {limit}."
        return Reason("wide_interval", text, advice.narrow_interval)
    if gap.value <= -margin.value:
        text = f"{measured}: the {standard.name} is ahead, so this oracle is no upper bound."
        return Reason("standard_ahead", text, advice.train_oracle_longer)
    if evidence.base is None:
        text = "Without the base model's score, nothing shows that the arms learnt."
        return Reason("no_base", text, advice.add_base)
    if cut_off := _cut_off(evidence):
        return Reason("cut_off", f"{cut_off}, and a gap could hide among them.", advice.longer_replies)
    if steps := _fewer_steps(oracle, standard):
        return Reason("fewer_steps", f"{steps}, which may hide a gap.", advice.equal_budgets)
    if (evidence.trained_share or 1) < NEARLY_ALL:
        text = f"The {oracle.name} was trained on only {evidence.trained_share:.0%} of its problems."
        return Reason("partly_trained", text, advice.train_oracle_longer)
    if (plateau := evidence.plateau).status == "level":
        return None
    cures = {"no curve": advice.record_curve, "decayed": advice.keep_rate, "noisy": advice.narrow_interval}
    text = f"The {oracle.name} is not shown to have levelled off: {plateau.reason}."
    return Reason("not_levelled_off", text, cures.get(plateau.status, advice.train_oracle_longer))


def _caveats_to_a_gap(evidence: VerdictEvidence) -> Iterator[Reason]:
    if evidence.fewest_seeds == 1:
        text = (
            "One split cancels the luck of a run, but leaves out how much runs differ in what they remember. So the "
            "gap's size is less sure than its interval says."
        )
        yield Reason("one_seed", text)
    if evidence.base is None:
        yield Reason("no_base", "Without the base model's score, the gap could be the standard arm getting worse.")
    elif evidence.base.beats(evidence.standard):
        text = f"The {evidence.standard.name} fell below the base model, so a part of the gap is harm done by training."
        yield Reason("standard_got_worse", text)
    if steps := _fewer_steps(evidence.standard, evidence.oracle):
        yield Reason("fewer_steps", f"{steps}, so a part of the gap may come from more training.")
    if cut_off := _cut_off(evidence):
        yield Reason("cut_off", f"{cut_off}, so a part of the gap may be in finishing sooner.")


def _caveats_to_no_gap(evidence: VerdictEvidence) -> Iterator[Reason]:
    yield Reason("may_still_rank", "This does not mean that the benchmark cannot rank methods.")
    standard, oracle, base = evidence.standard, evidence.oracle, evidence.base
    needs: dict[str, list[object]] = {
        "the learning rate stayed up": [oracle.learning_curve.rate_shares],
        "the oracle made a pass over its problems in the last third": [oracle.learning_curve.steps_a_pass],
        "the budgets were equal": [standard.learning_curve.steps],
        "few replies were cut off": [standard.cut_off, oracle.cut_off],
        "the gain is more than format": [standard.lenient, oracle.lenient, base and base.lenient],
        "no test problem repeats a training one": [evidence.leaked_share],
    }
    if trusted := [claim for claim, facts in needs.items() if any(fact is None for fact in facts)]:
        yield Reason("taken_on_trust", f"It takes on trust that {'; that '.join(trusted)}.")
    if base and (base.cut_off or 0) > MOST_CUT_OFF:
        text = f"{base.cut_off:.0%} of the base model's replies are cut off, so a part of the gain may be in brevity."
        yield Reason("base_cut_off", text)


def _cut_off(evidence: VerdictEvidence) -> str | None:
    worst = max(evidence.standard, evidence.oracle, key=lambda side: side.cut_off or 0)
    return (
        f"{worst.cut_off:.0%} of the {worst.name}'s replies are cut off"
        if (worst.cut_off or 0) > MOST_CUT_OFF
        else None
    )


def _fewer_steps(side: ArmScores, other: ArmScores) -> str | None:
    steps, others = side.learning_curve.steps, other.learning_curve.steps
    if steps and others and steps < NEARLY_ALL * others:
        return f"The {side.name} had {steps:,} steps against the {other.name}'s {others:,}"
    return None
