"""How often the stress tests, controls and probes draw a finding in simulated worlds, at MATH's sizes with three seeds.
Fails if a required rate is missed. docs/results.md sums up its table."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from grpo_jax.runs.plan import shuffle
from grpo_jax.stats.arms import pass_at_k
from grpo_jax.stats.intervals import Estimate, Scores, difference
from grpo_jax.stats.margin import MarginLimits
from grpo_jax.stats.strata import Strata
from grpo_jax.stress.contamination.analysis import rates
from grpo_jax.stress.controls.analysis import judge_control
from grpo_jax.stress.counterfactual.analysis import TwinScores, counterfactual_reasoning, outcome
from grpo_jax.stress.difficulty.analysis import balanced_slope, favoured_side, transfer
from grpo_jax.stress.distribution.analysis import distributional_robustness, slope, trend
from grpo_jax.stress.pass_at_k.analysis import compare
from grpo_jax.stress.variants import analysis as variants
from scripts.calibrate_verdicts import OWN_NOISE

SEEDS, MARGIN = 3, MarginLimits.accuracy
# The first is the noise that a finding's power is required at, and the second that of our real runs.
SEED_SDS = (0.005, 0.019)
LEVEL_SIZES, BY_LEVEL = (437, 894, 1131, 1214, 1324), np.array([0.9, 0.8, 0.7, 0.55, 0.35])
PROBLEMS = sum(LEVEL_SIZES)
LEVELS = Strata(np.split(np.arange(PROBLEMS), np.cumsum(LEVEL_SIZES)[:-1]))
BALANCED = Strata([columns[: min(LEVEL_SIZES)] for columns in LEVELS.columns])
BINS = Strata(np.split(np.arange(PROBLEMS), 5))


class Outcome(NamedTuple):
    """Whether the report draws the finding, and whether a plain reading of one 95% interval would."""

    found: bool
    plain: bool


@dataclass(frozen=True)
class Simulator:
    """Draws scores. An answer is right where a problem's hardness, with some noise, is under the model's skill."""

    rng: np.random.Generator
    seed_sd: float

    def hardness(self, problems: int) -> np.ndarray:
        return self.rng.normal(0, (1 - OWN_NOISE) ** 0.5, problems)

    def luck(self, seeds: int = SEEDS) -> np.ndarray:
        """Each run's own skill. The base model, the only one with one seed, has none."""
        return self.rng.normal(0, self.seed_sd * np.sqrt(2 * np.pi) * (seeds > 1), (seeds, 1))

    def answers(self, hardness: np.ndarray, skill: np.ndarray) -> Scores:
        noise = self.rng.standard_normal((len(skill), len(hardness)), dtype=np.float32) * OWN_NOISE**0.5
        return 1.0 * (hardness + noise < skill)

    def arm(self, hardness: np.ndarray, accuracy: np.ndarray | float, seeds: int = SEEDS) -> Scores:
        return self.answers(hardness, ndtri(accuracy) + self.luck(seeds))


def excludes_zero(*estimates: Estimate) -> bool:
    return any(each.low > 0 or each.high < 0 for each in estimates)


def control(sim: Simulator, standard_gain: float, control_gain: float, *, any_finding: bool = False) -> Outcome:
    hardness = sim.hardness(PROBLEMS)
    base, standard = sim.arm(hardness, 0.62, 1), sim.arm(hardness, 0.62 + standard_gain)
    other = sim.arm(hardness, 0.62 + control_gain)
    lead, gain = difference(standard, other), difference(other, base)
    beaten, _ = judge_control(lead, difference(standard, base), gain, MARGIN)
    if any_finding:
        return Outcome(beaten or lead.sign < 0 or gain.sign > 0, excludes_zero(lead, gain))
    return Outcome(beaten, lead.low > 0)


def sampled(sim: Simulator, accuracy: float, skill: float, sharper: float, labels: set[str]) -> Outcome:
    """Samples of one problem vary far more than greedy answers do. `sharper` divides that noise."""
    hardness = sim.rng.normal(0, 0.8, 500)

    def curve(gain: float, noise: float, seeds: int) -> list[Scores]:
        chance = ndtr((ndtri(accuracy) + gain + sim.luck(seeds) - hardness) / noise)
        scores = sim.rng.binomial(64, chance) / 64
        return [pass_at_k(scores, 64, k) for k in (1, 64)]

    found = compare([1, 64], curve(skill, 0.6 / sharper, SEEDS), curve(0, 0.6, 1), None)
    first, last = found.lead
    plain = {"narrows": first.low > 0 and found.narrowing.low > 0 and not excludes_zero(last), "lasts": last.low > 0}
    plain["crosses"] = plain["worse"] = last.high < 0
    return Outcome(found.label in labels, any(plain[label] for label in labels))


def specialists(
    sim: Simulator, own: float = 0, a_level: float = 0, subset: float = 0, *, slope_only: bool = False
) -> Outcome:
    """Each gains `own` on its level, on the latent scale, and `a_level` everywhere for each level up.

    `subset` is the SD of what a training set is worth. There a slope counts as a finding, and the plain reading is of
    seeds that share one set.
    """
    hardness, skill = sim.hardness(PROBLEMS), np.repeat(ndtri(BY_LEVEL), LEVEL_SIZES)
    in_points = 1 / np.mean(np.exp(-(ndtri(BY_LEVEL) ** 2) / 2) / np.sqrt(2 * np.pi))
    skills = [
        skill + own * np.repeat(np.eye(5)[level], LEVEL_SIZES) + a_level * in_points * level + sim.luck()
        for level in range(5)
    ]
    if subset:
        # A mean of 50 of 200 values has 0.123 times their SD.
        values, data_seed = sim.rng.normal(0, subset * in_points / 0.123, (5, 200)), int(sim.rng.integers(2**31))
        values -= values.mean(axis=1, keepdims=True)
        worth = [
            np.array([[np.mean(shuffle(pool, f"specialist {level}", data_seed, seed)[:50])] for seed in range(SEEDS)])
            for level, pool in enumerate(values.tolist())
        ]
        anew, shared = (
            balanced_slope(BALANCED, [sim.answers(hardness, a + b[rows]) for a, b in zip(skills, worth, strict=True)])
            for rows in (slice(None), slice(1))
        )
        return Outcome(anew.sign != 0, excludes_zero(shared))
    arms = [sim.answers(hardness, each) for each in skills]
    rise, moved = balanced_slope(BALANCED, arms), transfer(LEVELS, arms, sim.answers(hardness, skill[None]))
    if slope_only:
        return Outcome(rise.sign > 0, rise.low > 0)
    if own or a_level:
        return Outcome(favoured_side(rise, moved) == "hard", rise.low > 0)
    return Outcome(
        bool(moved.favours or favoured_side(rise, moved)),
        excludes_zero(rise) or excludes_zero(moved.adjusted_difference),
    )


def memory(sim: Simulator, skill: float, remembered: float, *, any_finding: bool = False) -> Outcome:
    """The standard arm scores 62% on 1,000 originals. Unless `any_finding`, it scores 15% on their four variants."""
    hardness, top, harder = sim.hardness(1000), ndtri(0.62), 0 if any_finding else ndtri(0.62) - ndtri(0.15)
    of_variants = [0.9 * hardness + sim.hardness(1000) * 0.19**0.5 for _ in range(4)]

    def arm(gain: float, on_originals: float) -> variants.VariantScores:
        own = top + gain + sim.luck()
        varied = np.mean([sim.answers(each, own - harder) for each in of_variants], axis=0)
        return variants.VariantScores(original=sim.answers(hardness, own + on_originals), variant=varied)

    oracle, standard = arm(skill, remembered), arm(0, 0)
    original, variant, lost = variants.lead(oracle, standard, same_models=False)
    label = variants.label(original, variant, lost, variants.probit_memory(oracle, standard, same_models=False))
    if any_finding:
        drop = variants.accuracy_on_variants(standard).drop
        return Outcome(label != "no lead" or drop.sign > 0, original.low > 0 or drop.low > 0)
    return Outcome("memory" in label, original.low > 0 and lost.low > 0)


def counterfactual(sim: Simulator, drop: float) -> Outcome:
    hardness, luck = sim.hardness(500), sim.luck()
    ordinary = sim.answers(hardness, ndtri(0.75) + luck)
    changed = sim.answers(0.6 * hardness + 0.8 * sim.hardness(500), ndtri(0.75 - drop) + luck)
    found = outcome(TwinScores(ordinary=ordinary, changed=changed, recited=0 * changed))
    label = counterfactual_reasoning("", found, None, MARGIN).label
    return Outcome(label == "no", found.drop.low > 0 and found.drop.value > MARGIN)


def distance(sim: Simulator, core: tuple[float, float], random: tuple[float, float]) -> Outcome:
    """Each arm's gain goes in a straight line from the nearest bin to the farthest."""
    hardness = sim.hardness(PROBLEMS)
    base = sim.arm(hardness, 0.62, 1)
    arm, other = (sim.arm(hardness, 0.62 + np.repeat(np.linspace(*ends, 5), BINS.sizes)) for ends in (core, random))
    against_control = slope(BINS, arm, other)
    found = trend(BINS, arm, base, None, against_control)
    says_no = distributional_robustness("", found, against_control).label == "no"
    if any(core):
        return Outcome(says_no, bool(found.losing_bins) and found.gain[0].high >= 0 and found.slope.high < 0)
    loses = bool(found.losing_bins)
    return Outcome(says_no or loses or against_control.sign != 0, loses or excludes_zero(against_control))


def contamination(sim: Simulator) -> Outcome:
    excess = rates(sim.arm(sim.hardness(2000), 0.05, 1), 1000, twins=True).excess
    return Outcome(excess.low > MARGIN, excess.low > MARGIN)


def nothing(sim: Simulator) -> Outcome:
    """A whole audit with a control and all probes, in which training does nothing."""
    parts = [
        specialists(sim),
        distance(sim, (0, 0), (0, 0)),
        counterfactual(sim, 0),
        control(sim, 0, 0, any_finding=True),
        sampled(sim, 0.4, 0, 1, {"lasts", "narrows", "crosses", "worse"}),
        memory(sim, 0, 0, any_finding=True),
        contamination(sim),
    ]
    return Outcome(*np.any(parts, axis=0))


@dataclass(frozen=True)
class World:
    """The finding must be drawn in `least` to `most` of the trials."""

    name: str
    finding: str
    trial: Callable[[Simulator], Outcome]
    least: float = 0.0
    most: float = 1.0


def false(name: str, finding: str, trial: Callable[..., Outcome], **truth: object) -> World:
    return World(name, finding, partial(trial, **truth), most=0.05)


def true(name: str, finding: str, least: float, trial: Callable[..., Outcome], **truth: object) -> World:
    return World(name, finding, partial(trial, **truth), least=least)


BEATEN, HARDER, SHARPER = "the reward does more", "harder training helps", {"narrows", "crosses"}
WORLDS = [
    false("The control collapses; training loses 10 points", BEATEN, control, standard_gain=-0.1, control_gain=-0.6),
    false("The control collapses; training gains 10", BEATEN, control, standard_gain=0.1, control_gain=-0.6),
    false("The control loses 2 points; training does nothing", BEATEN, control, standard_gain=0, control_gain=-0.02),
    true("Training gains 10 points and the control none", BEATEN, 0.9, control, standard_gain=0.1, control_gain=0),
    false("New ability, from a pass@1 of 83%", "sharper", sampled, accuracy=0.83, skill=0.2, sharper=1, labels=SHARPER),
    true("Sharper sampling, from 62%", "sharper", 0.8, sampled, accuracy=0.62, skill=0.2, sharper=3, labels=SHARPER),
    false("Each specialist gains on its own level alone", HARDER, specialists, own=0.3),
    true("Each level up is worth 1 point", HARDER, 0.7, specialists, a_level=0.01),
    # The effect that a 95% interval finds 99 times in 100, to show what 99% intervals cost.
    true("Each level up is worth 0.6 points", "a slope", 0.89, specialists, a_level=0.006, slope_only=True),
    false("A training subset is worth 1 point", "a slope", specialists, subset=0.01),
    false("Pure skill, and much harder variants", "memory", memory, skill=0.3, remembered=0),
    true("Memory worth 10 points, and the same variants", "memory", 0.99, memory, skill=0, remembered=0.3),
    false("A counterfactual drop of 2 points", "*no*", counterfactual, drop=0.02),
    true("A counterfactual drop of 10 points", "*no*", 0.86, counterfactual, drop=0.1),
    false("The core arm and its control both lose far out", "*no*", distance, core=(0.03, -0.04), random=(0.03, -0.04)),
    true("Only the core arm does", "*no*", 0.8, distance, core=(0.03, -0.04), random=(0.02, 0.02)),
    World("Nothing at all, in a whole audit", "any", nothing, most=0.1),
]


def finding_rates(world: World, seed_sd: float, trials: int) -> tuple[float, float]:
    """How often the report draws the finding, and how often the plain reading would."""
    sim = Simulator(np.random.default_rng(0), seed_sd)
    found, plain = np.mean([world.trial(sim) for _ in range(trials)], axis=0)
    return float(found), float(plain)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    trials, missed = parser.parse_args().trials, []
    print("| World | Finding | Required | SD 0.5 | SD 1.9 | One 95% interval, SD 0.5 |\n" + "|---" * 6 + "|")
    for world in WORLDS:
        (quiet, plain), (noisy, _) = (finding_rates(world, sd, trials) for sd in SEED_SDS)
        missed += [world.name] * (quiet < world.least or max(quiet, noisy) > world.most)
        required = f"at least {world.least:.0%}" if world.least else f"at most {world.most:.0%}"
        print(f"| {world.name} | {world.finding} | {required} | {quiet:.1%} | {noisy:.1%} | {plain:.1%} |", flush=True)
    print(f"\nMissed: {'; '.join(missed)}." if missed else "\nEvery required rate is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
