"""Forecasts the chance that a study reaches a verdict, before it is run. docs/statistics.md gives the model."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, stdtrit
from scipy.stats import nct

from grpo_jax.stats.crossfit import centre_within_halves
from grpo_jax.stats.evidence import VerdictEvidence
from grpo_jax.stats.intervals import TAIL, StandardError, residual_variance
from grpo_jax.stats.margin import MarginLimits, margin_for
from grpo_jax.stats.power import POWER, VarianceComponents

# Of the answers that differ between two runs, the share that differs between arms for good, and the share that is
# only the luck of sampling. And how much runs differ in what they remember, relative to the gap.
LASTING_SHARE, SAMPLED_SHARE, MEMORY_SD = 0.1, 0.5, 0.2


@dataclass(frozen=True, kw_only=True)
class PowerAssumptions:
    """What is assumed of training. `base` and `trained` are accuracies, the second on problems that were seen.

    `seed_sd` is the SD of a run's accuracy, and `disagreement` the share of answers that differ between two runs of
    one arm. `lasting` is the variance over problems of the arms' difference, beyond what the gap itself gives.
    """

    base: float = 0.4
    trained: float = 0.6
    gap: float = 0.0
    # Both as measured between real runs of small models.
    seed_sd: float = 0.019
    disagreement: float = 0.15
    lasting: float | None = None

    def margin(self, margins: MarginLimits) -> float:
        standard, gain = self.trained * (1 - self.gap), self.trained - self.base
        return margin_for(margins, standard=standard, oracle=self.trained, gain=gain).value

    @property
    def nested_variance(self) -> float:
        """The variance over problems if the oracle gets right all that the standard arm does, and the gap besides."""
        return self.trained * abs(self.gap * (1 - self.gap))


@dataclass(frozen=True, kw_only=True)
class SampleSize:
    """The size of a study. `seeds` are those of each arm, or the splits of a cross-fitted study."""

    problems: int
    seeds: int
    cross_fitted: bool = False


@dataclass(frozen=True, kw_only=True)
class PowerForecast:
    """What a study can be expected to show.

    `half_width` and `chance_of_gap` are at the assumed gap, and `chance_of_no_gap` where there is none. `detectable` is
    the smallest gap that would be called one four times in five.
    """

    half_width: float
    detectable: float | None
    chance_of_gap: float
    chance_of_no_gap: float


def forecast(assumed: PowerAssumptions, size: SampleSize, margins: MarginLimits) -> PowerForecast:
    """Forecasts a study's power, given that the oracle levels off, gains more than format and is seldom cut off."""

    def beyond_power(gap: float) -> float:
        return chance_of_gap(replace(assumed, gap=gap), size, margins) - POWER

    return PowerForecast(
        half_width=_variance_components(assumed, size).spread(size.problems, size.seeds).half_width,
        detectable=brentq(beyond_power, 0, 0.99, xtol=1e-4) if beyond_power(0) < 0 < beyond_power(0.99) else None,
        chance_of_gap=chance_of_gap(assumed, size, margins),
        chance_of_no_gap=chance_of_no_gap(assumed, size, margins),
    )


def chance_of_gap(assumed: PowerAssumptions, size: SampleSize, margins: MarginLimits) -> float:
    if size.seeds < 2 and not size.cross_fitted:
        return 0.0
    clear = _chance_to_exclude(assumed.gap - assumed.margin(margins), _variance_components(assumed, size), size)
    return clear * _chance_of_significant_gain(assumed, size)


def chance_of_no_gap(assumed: PowerAssumptions, size: SampleSize, margins: MarginLimits) -> float:
    if size.seeds < 2:
        return 0.0
    assumed = replace(assumed, gap=0.0)
    margin, parts = assumed.margin(margins), _variance_components(assumed, size)
    level = _chance_to_exclude(margin, replace(parts, problem=0.0, seed=0.0), size)
    return _chance_to_exclude(margin, parts, size) * level * _chance_of_significant_gain(assumed, size)


def assumptions_from_pilot(evidence: VerdictEvidence, prior: PowerAssumptions) -> PowerAssumptions:
    """Replaces assumptions with what a pilot run measured. What one seed cannot show stays as assumed."""
    standard, oracle, gap = evidence.standard.correct, evidence.oracle.correct, evidence.gap.value or 0.0
    seeds, problems = evidence.fewest_seeds, oracle.shape[1]
    base = float(evidence.base.correct.mean()) if evidence.base else prior.base
    assumed = replace(prior, base=base, trained=float(oracle.mean()), gap=gap)
    standard, oracle, kept = standard[:seeds], oracle[:seeds], 1 - gap
    lead = kept * oracle - standard
    runs = [standard, oracle]
    if evidence.in_a is not None:
        lead = centre_within_halves(lead, evidence.in_a)
        runs = [np.where(evidence.in_a, oracle, standard), np.where(evidence.in_a, standard, oracle)]
    spare = max(0.0, float(lead.mean(axis=0).var(ddof=1)) - assumed.nested_variance)
    if seeds == 1:
        noise = min(spare, prior.disagreement / 2 * (1 + kept**2))
    else:
        noise = residual_variance(lead)
        between = float(np.mean([run.mean(axis=1).var(ddof=1) for run in runs]))
        assumed = replace(assumed, seed_sd=math.sqrt(max(0.0, between - noise / (1 + kept**2) / problems)))
    return replace(assumed, disagreement=2 * noise / (1 + kept**2), lasting=max(0.0, spare - noise / seeds))


def with_samples(assumed: PowerAssumptions, ratio: float) -> PowerAssumptions:
    """Adjusts the assumptions for `ratio` times as many samples of each problem."""
    lasting = _lasting(assumed)
    return replace(
        assumed, disagreement=assumed.disagreement * (1 - SAMPLED_SHARE + SAMPLED_SHARE / ratio), lasting=lasting
    )


def _lasting(assumed: PowerAssumptions) -> float:
    return LASTING_SHARE * assumed.disagreement if assumed.lasting is None else assumed.lasting


def _variance_components(assumed: PowerAssumptions, size: SampleSize) -> VarianceComponents:
    both, top = 1 + (1 - assumed.gap) ** 2, assumed.trained
    seed, residual, lasting = both * assumed.seed_sd**2, both * assumed.disagreement / 2, _lasting(assumed)
    if size.cross_fitted:
        seed = assumed.gap**2 * (assumed.seed_sd**2 + (MEMORY_SD * top) ** 2) / 2
    return VarianceComponents(
        problem=(assumed.nested_variance + lasting) / top**2,
        seed=seed / top**2,
        residual=residual / top**2,
        oracle_accuracy=top,
    )


def _chance_to_exclude(distance: float, parts: VarianceComponents, size: SampleSize) -> float:
    """The chance that an interval lies wholly on the near side of a point this far from the truth."""
    spread = parts.unfloored(size.problems, size.seeds)
    least = (
        StandardError(error=0.0, degrees=spread.degrees).with_floor(size.problems, 1 / parts.oracle_accuracy).half_width
    )
    error = max(spread.error, 1e-9)
    # Far out in either tail the noncentral t cannot be computed, and is 0 or 1.
    shift = float(np.clip(distance / error, -5, 30))
    by_noise = nct.sf(stdtrit(spread.degrees, 1 - TAIL), spread.degrees, shift)
    return float(min(np.nan_to_num(by_noise, nan=float(shift > 0)), ndtr((distance - least) / error)))


def _chance_of_significant_gain(assumed: PowerAssumptions, size: SampleSize) -> float:
    """The chance that an arm's gain over the base model is shown above zero."""
    gain = assumed.trained - assumed.base
    noise = assumed.disagreement / 2
    parts = VarianceComponents(
        problem=abs(gain * (1 - gain)) + noise, seed=assumed.seed_sd**2, residual=noise, oracle_accuracy=1
    )
    return _chance_to_exclude(gain, replace(parts, seed=parts.seed / 2) if size.cross_fitted else parts, size)
