"""The rule that turns the evidence into words. docs/statistics.md states it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from grpo_jax.stats.advice import NextSteps
from grpo_jax.stats.evidence import ArmScores, VerdictEvidence
from grpo_jax.stats.margin import Margin
from grpo_jax.stats.opg import Gap

WHOLESALE_LEAK = 0.5
MOST_CUT_OFF = 0.1
# Of the other arm's steps, and of the oracle's own problems.
NEARLY_ALL = 0.9
ONE_SEED = "With one seed, the intervals leave out how much training varies, so luck cannot be told from an effect."


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """`gap` is the one that was judged, against `margin`. `share` is that gap as a share of the oracle's gain."""

    label: Literal["gap", "no gap", "inconclusive"]
    gap: Gap
    share: Gap
    margin: Margin
    reasons: list[str]
    caveats: list[str] = field(default_factory=list)
    next_steps: list[str] = field(default_factory=list)


class _Obstacle(NamedTuple):
    reason: str
    next_steps: tuple[str, ...]


def decide(evidence: VerdictEvidence, advice: NextSteps) -> Verdict:
    gap, margin, oracle = evidence.gap, evidence.margin, evidence.oracle.name
    verdict = partial(Verdict, gap=gap, share=evidence.share, margin=margin)

    def inconclusive(obstacles: list[_Obstacle]) -> Verdict:
        next_steps = list(dict.fromkeys(step for obstacle in obstacles for step in obstacle.next_steps))
        return verdict(label="inconclusive", reasons=[obstacle.reason for obstacle in obstacles], next_steps=next_steps)

    if (evidence.leaked_share or 0) >= WHOLESALE_LEAK:
        reason = (
            f"The test split has leaked: {evidence.leaked_share:.0%} of its problems repeat a training problem, "
            f"so the {evidence.standard.name} is an oracle too."
        )
        return inconclusive([_Obstacle(reason, (advice.remove_repeats,))])
    if gap.value is None or gap.low is None or gap.high is None:
        cause = "too few problems are left" if evidence.oracle.correct.any() else f"the {oracle} scores 0"
        return inconclusive([_Obstacle(f"The gap is undefined, because {cause}.", (advice.longer_replies,))])

    measured = f"The {oracle}'s gap{', without the repeated problems,' if evidence.leaked_share else ''} is {gap}"
    limit = _in_words(evidence)
    obstacles = list(_to_any_verdict(evidence, advice))
    if gap.low > margin.value:
        if obstacles := obstacles + list(_to_a_gap(evidence, advice)):
            return inconclusive([_Obstacle(f"{measured}.", ()), *obstacles])
        reason = f"{measured}, wholly above {limit}: having trained on a problem is worth more than the margin."
        return verdict(label="gap", reasons=[reason], caveats=list(_caveats_to_a_gap(evidence)))

    obstacles = [*_in_the_interval(evidence, measured, advice), *obstacles, *_to_no_gap(evidence, advice)]
    if obstacles:
        return inconclusive(obstacles)
    reasons = [
        f"{measured}, wholly below {limit}: having trained on a problem is worth less than the margin.",
        f"Both arms learnt, and the {oracle} has levelled off: {evidence.plateau.reason}.",
    ]
    return verdict(label="no gap", reasons=reasons, caveats=list(_caveats_to_no_gap(evidence)))


def _in_words(evidence: VerdictEvidence) -> str:
    margin, share = evidence.margin, f"{100 * evidence.margins.share:g}%"
    basis = {
        "accuracy": "",
        "gain": f" ({share} of the {evidence.oracle.name}'s gain)",
        "errors": f" ({share} of the {evidence.standard.name}'s errors)",
    }
    return f"the margin of {100 * margin.value:.2g}%{basis[margin.basis]}"


def _to_any_verdict(evidence: VerdictEvidence, advice: NextSteps) -> Iterator[_Obstacle]:
    if evidence.fewest_seeds == 1:
        yield _Obstacle(ONE_SEED, (advice.more_seeds,))
    if idle := [side for side in (evidence.standard, evidence.oracle) if side.idle]:
        yield _Obstacle(f"A run of the {_either(idle)} never had a gradient.", (advice.varying_rewards,))


def _to_a_gap(evidence: VerdictEvidence, advice: NextSteps) -> Iterator[_Obstacle]:
    base, oracle, lenient = evidence.base, evidence.oracle, evidence.lenient_gap
    if base and not oracle.beats(base):
        reason = f"That may be the {evidence.standard.name} getting worse: the {oracle.name} shows no clear gain."
        yield _Obstacle(reason, (advice.train_longer,))
    elif base and oracle.gained_only_format(base):
        yield _format_only([oracle], advice)
    elif lenient and (lenient.low or 0) <= 0:
        reason = f"That may be only the answers' format: when it is forgiven, the gap is {lenient}."
        yield _Obstacle(reason, (advice.teach_format,))


def _in_the_interval(evidence: VerdictEvidence, measured: str, advice: NextSteps) -> Iterator[_Obstacle]:
    gap, margin, limit = evidence.gap, evidence.margin, _in_words(evidence)
    assert gap.value is not None and gap.low is not None and gap.high is not None
    sharper = (advice.more_problems, advice.more_seeds)
    if gap.high < margin.value and gap.value > -margin.value:
        return
    if gap.high < margin.value:
        reason = f"{measured}: the {evidence.standard.name} is ahead, so this oracle is no upper bound."
        yield _Obstacle(reason, (advice.train_oracle_longer,))
    elif margin.basis == "errors":
        accuracy = evidence.standard.correct.mean()
        reason = (
            f"{measured}. At {accuracy:.1%} the {evidence.standard.name} is near the ceiling, which leaves {limit}."
        )
        yield _Obstacle(reason, (advice.harder_problems, *sharper))
    elif gap.low > 0 and evidence.fewest_seeds > 1:
        yield _Obstacle(f"{measured}: above zero, but it may lie on either side of {limit}.", sharper)
    else:
        yield _Obstacle(f"{measured}: too wide an interval to put it above or below {limit}.", sharper)


def _to_no_gap(evidence: VerdictEvidence, advice: NextSteps) -> Iterator[_Obstacle]:
    standard, oracle, base = evidence.standard, evidence.oracle, evidence.base
    sides = (standard, oracle)
    if base is None:
        yield _Obstacle("Without the base model's score, nothing shows that the arms learnt.", (advice.add_base,))
    elif level := [side for side in sides if not side.beats(base)]:
        yield _Obstacle(f"No clear gain over the base model was seen in the {_either(level)}.", (advice.train_longer,))
    elif formatted := [side for side in sides if side.gained_only_format(base)]:
        yield _format_only(formatted, advice)
    elif unbeaten := [control for control in evidence.controls if not standard.beats(control)]:
        reason = f"The {standard.name} is not clearly ahead of the {_either(unbeaten)}, so it may not have learnt."
        yield _Obstacle(reason, (advice.train_longer,))
    if (lenient := evidence.lenient_gap) and (lenient.low or 0) > evidence.margin.value:
        yield _Obstacle(f"When the answers' format is forgiven, the gap is {lenient}.", (advice.teach_format,))
    if cut_off := _cut_off(evidence):
        yield _Obstacle(f"{cut_off}, and a gap could hide among them.", (advice.longer_replies,))
    if (evidence.trained_share or 1) < NEARLY_ALL:
        reason = f"The {oracle.name} was trained on only {evidence.trained_share:.0%} of its problems."
        yield _Obstacle(reason, (advice.train_oracle_longer,))
    if steps := _fewer_steps(oracle, standard):
        yield _Obstacle(f"{steps}, which may hide a gap.", (advice.equal_budgets,))
    if evidence.plateau.status != "level":
        cure = {
            "no curve": advice.record_curve,
            "climbing": advice.train_oracle_longer,
            "short": advice.train_oracle_longer,
            "falling": advice.steady_training,
            "decayed": advice.keep_rate,
            "noisy": advice.more_problems,
        }[evidence.plateau.status]
        yield _Obstacle(f"The {oracle.name} is not shown to have levelled off: {evidence.plateau.reason}.", (cure,))


def _caveats_to_a_gap(evidence: VerdictEvidence) -> Iterator[str]:
    if evidence.base is None:
        yield "Without the base model's score, the gap could be the standard arm getting worse."
    elif evidence.base.beats(evidence.standard):
        yield f"The {evidence.standard.name} fell below the base model, so a part of the gap is harm done by training."
    if steps := _fewer_steps(evidence.standard, evidence.oracle):
        yield f"{steps}, so a part of the gap may come from more training."
    if cut_off := _cut_off(evidence):
        yield f"{cut_off}, so a part of the gap may be in finishing sooner."


def _caveats_to_no_gap(evidence: VerdictEvidence) -> Iterator[str]:
    yield "This does not mean that the benchmark cannot rank methods."
    standard, oracle, base, learning_curve = (
        evidence.standard,
        evidence.oracle,
        evidence.base,
        evidence.oracle.learning_curve,
    )
    needs: dict[str, list[object]] = {
        "the learning rate stayed up": [learning_curve.rate_shares],
        "the oracle made a pass over its problems in the last third": [learning_curve.steps_a_pass],
        "the budgets were equal": [standard.learning_curve.steps],
        "few replies were cut off": [standard.cut_off, oracle.cut_off],
        "the gain is more than format": [standard.lenient, oracle.lenient, base and base.lenient],
        "no test problem repeats a training one": [evidence.leaked_share],
    }
    if trusted := [claim for claim, facts in needs.items() if any(fact is None for fact in facts)]:
        yield f"It takes on trust that {'; that '.join(trusted)}."
    if base and (base.cut_off or 0) > MOST_CUT_OFF:
        yield f"{base.cut_off:.0%} of the base model's replies are cut off, so a part of the gain may be in brevity."


def _format_only(sides: list[ArmScores], advice: NextSteps) -> _Obstacle:
    reason = f"When the answers' format is forgiven, no clear gain is left in the {_either(sides)}."
    return _Obstacle(reason, (advice.teach_format,))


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
