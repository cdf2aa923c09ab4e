"""Accuracy on problems and on their variants, and how much of an oracle's lead is memory."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from scipy.special import ndtri

from grpo_jax.errors import require
from grpo_jax.stats.arms import StoredRun, load_set
from grpo_jax.stats.intervals import Contrast, Estimate, Scores, accuracy, paired, standard_error_of_sum
from grpo_jax.stress.roles import roles_of
from grpo_jax.stress.scorecard import why_no_finding
from grpo_jax.stress.variants.design import VariantsDesign

Label = Literal["memory", "partly memory", "carries over", "no lead", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class VariantScores:
    """An arm's scores on the originals, and the mean of its scores on each original's variants."""

    original: Scores
    variant: Scores

    @classmethod
    def of(cls, scores: Scores, design: VariantsDesign) -> "VariantScores":
        counts = np.array([len(family.variants) for family in design.families])
        starts = np.cumsum(counts + 1) - counts - 1
        original = scores[:, starts]
        return cls(original=original, variant=(np.add.reduceat(scores, starts, axis=1) - original) / counts)


@dataclass(frozen=True, kw_only=True)
class VariantAccuracy:
    """An arm's accuracy on the originals and on their variants. `drop` is the first less the second."""

    original: Estimate
    variant: Estimate
    drop: Contrast


@dataclass(frozen=True, kw_only=True)
class OracleLead:
    """The oracle's lead over the standard arm. `memory` is the part of it that the variants take away.

    `probit_memory` is that part on the probit scale, where a skill's lead is the same on easy and on hard problems.
    """

    standard: str
    oracle: str
    original: Estimate
    variant: Estimate
    memory: Estimate
    probit_memory: Contrast
    label: Label
    no_finding: str | None


@dataclass(frozen=True, kw_only=True)
class VariantsResult:
    """The probe's part of report.json.

    `leads` is by algorithm. `missing` maps an arm to its seeds that are not yet scored.
    """

    problems: int
    variants: int
    file: str | None
    arms: dict[str, VariantAccuracy]
    leads: dict[str, OracleLead]
    missing: dict[str, list[int]]


def analyse_variants(stored: StoredRun, design: VariantsDesign) -> VariantsResult:
    counts = np.array([len(family.variants) for family in design.families])
    require(len(counts) and counts.all(), "designs.json has a variants probe with a problem that has no variants.")
    scored, missing = load_set(stored, design.scored)
    ids = [family.original.id for family in design.families for _ in range(1 + len(family.variants))]

    sides = partial(VariantScores.of, design=design)
    arms, leads = {name: sides(arm.correct) for name, arm in scored.items() if arm.entry.role == "base"}, {}
    for algorithm in stored.algorithms:
        roles = roles_of(stored, algorithm, scored, ids)
        standard, oracle = roles.standard, roles.oracle
        arms |= {role.name: sides(role.scores) for role in (standard, oracle) if role}
        if standard and oracle:
            no_finding = why_no_finding(*standard.arms, *oracle.arms)
            compared = arms[oracle.name], arms[standard.name]
            original, variant, memory = lead(*compared, same_models=roles.same_models)
            on_probit = probit_memory(*compared, same_models=roles.same_models)
            leads[algorithm] = OracleLead(
                standard=standard.name,
                oracle=oracle.name,
                original=original,
                variant=variant,
                memory=memory,
                probit_memory=on_probit,
                label="inconclusive" if no_finding else label(original, variant, memory, on_probit),
                no_finding=no_finding,
            )
    return VariantsResult(
        problems=len(counts),
        variants=int(counts.sum()),
        file=design.file,
        arms={name: accuracy_on_variants(scores) for name, scores in arms.items()},
        leads=leads,
        missing=missing,
    )


def lead(oracle: VariantScores, standard: VariantScores, *, same_models: bool) -> tuple[Contrast, Contrast, Contrast]:
    """The oracle's lead on the originals, its lead on the variants, and the first less the second."""

    def ahead(first: Scores, second: Scores, most: float = 1.0) -> Contrast:
        return paired(first - second, most=most) if same_models else paired(first, -second, most=most)

    return (
        ahead(oracle.original, standard.original),
        ahead(oracle.variant, standard.variant),
        ahead(oracle.original - oracle.variant, standard.original - standard.variant, most=2),
    )


def probit_memory(oracle: VariantScores, standard: VariantScores, *, same_models: bool) -> Contrast:
    """The oracle's lead on the originals less its lead on the variants, with accuracies on the probit scale."""

    def probit(scores: Scores) -> Scores:
        """Scores whose mean is the accuracy's probit, and which vary as that does, to first order."""
        edge = 0.5 / (scores.shape[1] + 1)
        centre = ndtri(np.clip(scores.mean(), edge, 1 - edge))
        return centre + (scores - scores.mean()) * np.sqrt(2 * np.pi) * np.exp(centre**2 / 2)

    first, second = (probit(arm.original) - probit(arm.variant) for arm in (oracle, standard))
    spread = standard_error_of_sum([first - second] if same_models else [first, -second])
    found = spread.with_floor(first.shape[1], np.sqrt(2 * np.pi)).around(float(first.mean() - second.mean()))
    # Variants that are too hard for any right answer would hide a skill's lead too.
    too_hard = not standard.variant.any() and paired(standard.original).sign > 0
    return replace(found, sign=0) if too_hard else found


def label(original: Contrast, variant: Contrast, memory: Contrast, on_probit: Contrast) -> Label:
    if original.sign <= 0:
        return "no lead"
    if memory.sign > 0 and on_probit.sign > 0:
        return "partly memory" if variant.sign > 0 else "memory"
    return "carries over" if variant.sign > 0 else "inconclusive"


def accuracy_on_variants(scores: VariantScores) -> VariantAccuracy:
    return VariantAccuracy(
        original=accuracy(scores.original),
        variant=accuracy(scores.variant),
        drop=paired(scores.original - scores.variant),
    )
