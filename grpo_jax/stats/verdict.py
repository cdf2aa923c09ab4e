"""The rule that gives a verdict: gap, no gap or inconclusive. docs/statistics.md states it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from grpo_jax.stats.advice import NextSteps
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
    "straddles_margin",
    "wide_interval",
    "no_base",
    "no_gain",
    "gain_is_format",
    "gap_is_format",
    "lenient_gap",
    "control_not_beaten",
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


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Whether training on the test problems gives a gap, and why.

    `gap` is the one that was judged, against `margin`. `share` is that gap as a share of the oracle's gain.
    `codes` has a stable code for each of the `reasons`, and `caveat_codes` one for each of the `caveats`.
    """

    label: Literal["gap", "no gap", "inconclusive"]
    gap: Gap
    share: Gap
    margin: Margin
    reasons: list[str]
    codes: list[ReasonCode]
    caveats: list[str]
    caveat_codes: list[ReasonCode]
    next_steps: list[str]


class Reason(NamedTuple):
    """A reason for a verdict or a caveat to it, with what to run next if it keeps the verdict open."""

    code: ReasonCode
    text: str
    next_steps: tuple[str, ...] = ()


def decide(evidence: VerdictEvidence, advice: NextSteps) -> Verdict:
    """Gives "gap" or "no gap" if the interval clears the margin and nothing else explains it, else "inconclusive"."""
    gap, margin, oracle = evidence.gap, evidence.margin, evidence.oracle.name

    def verdict(
        label: Literal["gap", "no gap", "inconclusive"], reasons: Sequence[Reason], caveats: Sequence[Reason] = ()
    ) -> Verdict:
        return Verdict(
            label=label,
            gap=gap,
            share=evidence.share,
            margin=margin,
            reasons=[reason.text for reason in reasons],
            codes=[reason.code for reason in reasons],
            caveats=[caveat.text for caveat in caveats],
            caveat_codes=[caveat.code for caveat in caveats],
            next_steps=list(dict.fromkeys(step for reason in reasons for step in reason.next_steps)),
        )

    if (evidence.leaked_share or 0) >= WHOLESALE_LEAK:
        text = (
            f"The test split has leaked: {evidence.leaked_share:.0%} of its problems repeat a training problem, "
            f"so the {evidence.standard.name} is an oracle too."
        )
        return verdict("inconclusive", [Reason("leaked", text, (advice.remove_repeats,))])
    if gap.value is None or gap.low is None or gap.high is None:
        cause = "too few problems are left" if evidence.oracle.correct.any() else f"the {oracle} scores 0"
        text = f"The gap is undefined, because {cause}."
        return verdict("inconclusive", [Reason("undefined", text, (advice.longer_replies,))])

    measured = f"The {oracle}'s gap{', without the repeated problems,' if evidence.leaked_share else ''} is {gap}"
    limit = _margin_in_words(evidence)
    obstacles = list(_obstacles_to_any_verdict(evidence, advice))
    if gap.low > margin.value:
        if obstacles := [*obstacles, *_obstacles_to_a_gap(evidence, advice)]:
            return verdict("inconclusive", [Reason("above_margin", f"{measured}."), *obstacles])
        text = f"{measured}, wholly above {limit}: having trained on a problem is worth more than the margin."
        return verdict("gap", [Reason("above_margin", text)], list(_caveats_to_a_gap(evidence)))

    in_the_interval = _obstacles_in_the_interval(evidence, measured, advice)
    if obstacles := [*in_the_interval, *obstacles, *_obstacles_to_no_gap(evidence, advice)]:
        return verdict("inconclusive", obstacles)
    text = f"{measured}, wholly below {limit}: having trained on a problem is worth less than the margin."
    level = f"Both arms learnt, and the {oracle} has levelled off: {evidence.plateau.reason}."
    reasons = [Reason("below_margin", text), Reason("levelled_off", level)]
    return verdict("no gap", reasons, list(_caveats_to_no_gap(evidence)))


def _margin_in_words(evidence: VerdictEvidence) -> str:
    margin, share = evidence.margin, f"{100 * evidence.margins.share:g}%"
    basis = {
        "accuracy": "",
        "gain": f" ({share} of the {evidence.oracle.name}'s gain)",
        "errors": f" ({share} of the {evidence.standard.name}'s errors)",
    }
    return f"the margin of {100 * margin.value:.2g}%{basis[margin.basis]}"


def _obstacles_to_any_verdict(evidence: VerdictEvidence, advice: NextSteps) -> Iterator[Reason]:
    if evidence.fewest_seeds == 1:
        text = "With one seed, the intervals leave out how much training varies, so luck cannot be told from an effect."
        yield Reason("one_seed", text, (advice.more_seeds,))
    if idle := [side for side in (evidence.standard, evidence.oracle) if side.idle]:
        yield Reason("no_gradient", f"A run of the {_either(idle)} never had a gradient.", (advice.varying_rewards,))


def _obstacles_to_a_gap(evidence: VerdictEvidence, advice: NextSteps) -> Iterator[Reason]:
    base, oracle, lenient = evidence.base, evidence.oracle, evidence.lenient_gap
    if base and not oracle.beats(base):
        text = f"That may be the {evidence.standard.name} getting worse: the {oracle.name} shows no clear gain."
        yield Reason("no_gain", text, (advice.train_longer,))
    elif base and oracle.gained_only_format(base):
        yield _format_only([oracle], advice)
    elif lenient and (lenient.low or 0) <= 0:
        text = f"That may be only the answers' format: when it is forgiven, the gap is {lenient}."
        yield Reason("gap_is_format", text, (advice.teach_format,))


def _obstacles_in_the_interval(evidence: VerdictEvidence, measured: str, advice: NextSteps) -> Iterator[Reason]:
    gap, margin, limit = evidence.gap, evidence.margin, _margin_in_words(evidence)
    assert gap.value is not None and gap.low is not None and gap.high is not None
    sharper = (advice.more_problems, advice.more_seeds)
    if gap.high < margin.value and gap.value > -margin.value:
        return
    if gap.high < margin.value:
        text = f"{measured}: the {evidence.standard.name} is ahead, so this oracle is no upper bound."
        yield Reason("standard_ahead", text, (advice.train_oracle_longer,))
    elif margin.basis == "errors":
        accuracy = evidence.standard.correct.mean()
        text = f"{measured}. At {accuracy:.1%} the {evidence.standard.name} is near the ceiling, which leaves {limit}."
        yield Reason("ceiling", text, (advice.harder_problems, *sharper))
    elif gap.low > 0 and evidence.fewest_seeds > 1:
        yield Reason("straddles_margin", f"{measured}: above zero, but it may lie on either side of {limit}.", sharper)
    else:
        yield Reason("wide_interval", f"{measured}: too wide an interval to put it above or below {limit}.", sharper)


def _obstacles_to_no_gap(evidence: VerdictEvidence, advice: NextSteps) -> Iterator[Reason]:
    standard, oracle, base = evidence.standard, evidence.oracle, evidence.base
    sides = (standard, oracle)
    if base is None:
        text = "Without the base model's score, nothing shows that the arms learnt."
        yield Reason("no_base", text, (advice.add_base,))
    elif level := [side for side in sides if not side.beats(base)]:
        text = f"No clear gain over the base model was seen in the {_either(level)}."
        yield Reason("no_gain", text, (advice.train_longer,))
    elif formatted := [side for side in sides if side.gained_only_format(base)]:
        yield _format_only(formatted, advice)
    elif unbeaten := [control for control in evidence.controls if not standard.beats(control)]:
        text = f"The {standard.name} is not clearly ahead of the {_either(unbeaten)}, so it may not have learnt."
        yield Reason("control_not_beaten", text, (advice.train_longer,))
    if (lenient := evidence.lenient_gap) and (lenient.low or 0) > evidence.margin.value:
        text = f"When the answers' format is forgiven, the gap is {lenient}."
        yield Reason("lenient_gap", text, (advice.teach_format,))
    if cut_off := _cut_off(evidence):
        yield Reason("cut_off", f"{cut_off}, and a gap could hide among them.", (advice.longer_replies,))
    if (evidence.trained_share or 1) < NEARLY_ALL:
        text = f"The {oracle.name} was trained on only {evidence.trained_share:.0%} of its problems."
        yield Reason("partly_trained", text, (advice.train_oracle_longer,))
    if steps := _fewer_steps(oracle, standard):
        yield Reason("fewer_steps", f"{steps}, which may hide a gap.", (advice.equal_budgets,))
    if evidence.plateau.status != "level":
        next_step = {
            "no curve": advice.record_curve,
            "climbing": advice.train_oracle_longer,
            "short": advice.train_oracle_longer,
            "falling": advice.steady_training,
            "decayed": advice.keep_rate,
            "noisy": advice.more_problems,
        }[evidence.plateau.status]
        text = f"The {oracle.name} is not shown to have levelled off: {evidence.plateau.reason}."
        yield Reason("not_levelled_off", text, (next_step,))


def _caveats_to_a_gap(evidence: VerdictEvidence) -> Iterator[Reason]:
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


def _format_only(sides: list[ArmScores], advice: NextSteps) -> Reason:
    text = f"When the answers' format is forgiven, no clear gain is left in the {_either(sides)}."
    return Reason("gain_is_format", text, (advice.teach_format,))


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


def _either(sides: list[ArmScores]) -> str:
    return " or the ".join(side.name for side in sides)
