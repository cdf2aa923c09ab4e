"""pass@k of the base model and of each standard arm, paired by problem. See docs/controls_and_probes.md."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from grpo_jax.stats.arms import StoredRun, load_set, pass_at_k
from grpo_jax.stats.intervals import Contrast, Estimate, Scores, accuracy, difference, paired
from grpo_jax.stress.pass_at_k.design import PassAtKDesign
from grpo_jax.stress.roles import roles_of
from grpo_jax.stress.scorecard import why_no_finding

Label = Literal["crosses", "lasts", "narrows", "worse", "ceiling", "inconclusive"]

# Above this pass@k of the base model, any lead has to narrow, whatever training did.
CEILING = 0.95


@dataclass(frozen=True, kw_only=True)
class PassAtKComparison:
    """Compares a trained arm's pass@k with the base model's.

    `lead` is over the base model at each k, and `narrowing` the first lead less the last. `crossing` is the k from
    which the base model stays ahead, where it starts behind. It goes by values alone.
    """

    lead: list[Contrast]
    narrowing: Estimate
    crossing: int | None
    label: Label
    no_finding: str | None


@dataclass(frozen=True, kw_only=True)
class PassAtKResult:
    """The probe's part of report.json.

    Lists run over `k`. `missing` maps an arm to its seeds that are not yet sampled.
    """

    problems: int
    temperature: float
    multiple_choice: bool
    k: list[int]
    curves: dict[str, list[Estimate]]
    against_base: dict[str, PassAtKComparison]
    missing: dict[str, list[int]]


def analyse_pass_at_k(stored: StoredRun, design: PassAtKDesign) -> PassAtKResult:
    sampled, missing = load_set(stored, design.sampled)
    sampled = {name: replace(arm, correct=arm.solved) for name, arm in sampled.items()}
    samples, ids = design.samples, [problem.id for problem in design.problems]
    ks = sorted({samples, *(2**power for power in range(samples.bit_length()))})

    def by_k(scores: Scores) -> list[Scores]:
        return [pass_at_k(scores, samples, k) for k in ks]

    base = next((by_k(arm.correct) for arm in sampled.values() if arm.entry.role == "base"), None)
    curves, against_base = {"base": base} if base else {}, {}
    for algorithm in stored.algorithms:
        if standard := roles_of(stored, algorithm, sampled, ids).standard:
            curve = curves[standard.name] = by_k(standard.scores)
            if base:
                against_base[standard.name] = compare(ks, curve, base, why_no_finding(*standard.arms))
    return PassAtKResult(
        problems=len(ids),
        temperature=design.temperature,
        multiple_choice=any(problem.choices for problem in design.problems),
        k=ks,
        curves={name: list(map(accuracy, curve)) for name, curve in curves.items()},
        against_base=against_base,
        missing=missing,
    )


def compare(
    ks: Sequence[int], trained: Sequence[Scores], base: Sequence[Scores], no_finding: str | None
) -> PassAtKComparison:
    lead = [difference(*both) for both in zip(trained, base, strict=True)]
    narrowing = paired(trained[0] - trained[-1], base[-1] - base[0])
    last_ahead = max((index for index, each in enumerate(lead) if each.value >= 0), default=0)
    crosses = lead[0].value > 0 > lead[-1].value
    return PassAtKComparison(
        lead=lead,
        narrowing=narrowing,
        crossing=ks[last_ahead + 1] if crosses else None,
        label="inconclusive" if no_finding else _label(lead[0], lead[-1], narrowing, float(base[-1].mean())),
        no_finding=no_finding,
    )


def _label(first: Contrast, last: Contrast, narrowing: Contrast, base_reach: float) -> Label:
    """Names the outcome from the two ends of the curve. Each k between would be one more chance of a false finding."""
    if last.sign > 0:
        return "lasts"
    if last.sign < 0:
        return "crosses" if first.sign > 0 else "worse"
    if base_reach > CEILING:
        return "ceiling"
    return "narrows" if first.sign > 0 and narrowing.sign > 0 else "inconclusive"
