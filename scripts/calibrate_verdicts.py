"""How often the verdict is right in simulated worlds, how well the cross-fitted interval covers, and how well a dry
run foretells both. Fails if a required rate is missed. docs/results.md sums up its tables."""

import argparse
import sys
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from grpo_jax import cross_fitted_gap, gap_verdict, oracle_performance_gap
from grpo_jax.stats import forecast
from grpo_jax.stats.advice import NextSteps
from grpo_jax.stats.crossfit import CrossFitScores, gap_difference
from grpo_jax.stats.evidence import ArmScores, VerdictEvidence
from grpo_jax.stats.margin import MarginLimits
from grpo_jax.stats.verdict import decide

# An answer is right where a latent normal score is low enough. This share of its variance is the run's own, which
# makes about a tenth of the answers differ between two runs at an accuracy of 60%.
OWN_NOISE = 0.055
STEPS = range(100, 700, 100)
SEED_SDS = (0.002, 0.005)
KINDS = 6


@dataclass(frozen=True, kw_only=True)
class World:
    """`label` must be given in `least` to `most` of the trials, at any of the numbers of seeds in `looks`."""

    name: str
    accuracies: tuple[float, float, float]
    problems: int
    label: str
    least: float = 0.0
    most: float = 1.0
    seed_sd: float | None = None
    looks: tuple[int, ...] = (3,)
    climbing: bool = False
    format_only: bool = False
    cut_off: float = 0.0


def wrong(name: str, accuracies: tuple[float, float, float], problems: int, **more: object) -> World:
    return replace(World(name=name, accuracies=accuracies, problems=problems, label="no gap", most=0.1), **more)


LOOKS = {"label": "gap", "most": 0.035, "looks": (3, 5, 7, 9)}
WORLDS = [
    wrong("The oracle is still climbing", (0.622, 0.646, 0.646), 5000, climbing=True),
    wrong("The oracle is still climbing", (0.884, 0.917, 0.919), 1319, climbing=True),
    wrong("It is still climbing, after a large gain", (0.40, 0.65, 0.65), 5000, climbing=True),
    wrong(
        "One seed with an SD of 3 points", (0.31, 0.62, 0.62), 1319, label="gap", most=0.05, seed_sd=0.03, looks=(1,)
    ),
    wrong("Two such seeds", (0.31, 0.62, 0.62), 1319, label="gap", most=0.05, seed_sd=0.03, looks=(2,)),
    wrong("A ceiling", (0.90, 0.98, 0.998), 1319),
    wrong("The oracle gains twice as much", (0.83, 0.845, 0.86), 5000),
    wrong("All of the gain is format", (0.40, 0.65, 0.65), 5000, format_only=True),
    wrong("Half of the replies are cut off", (0.20, 0.45, 0.45), 5000, cut_off=0.5),
    wrong("A look after 3, 5, 7 and 9 seeds", (0.622, 0.646, 0.646), 5000, **LOOKS),
    wrong("The same, with an SD of 3 points", (0.31, 0.62, 0.62), 1319, seed_sd=0.03, **LOOKS),
    World(
        name="A large gain and a level oracle", accuracies=(0.40, 0.65, 0.65), problems=5000, label="no gap", least=0.8
    ),
    World(name="A true gap of 12%", accuracies=(0.40, 0.60, 0.68), problems=1319, label="gap", least=0.9),
]
SMALL_GAP = wrong("A lead of half a point", (0.83, 0.87, 0.875), 1319)


def _thresholds(rng: np.random.Generator, accuracy: float, runs: int, seed_sd: float) -> np.ndarray:
    return ndtri(np.clip(rng.normal(accuracy, seed_sd, (runs, 1)), 1e-4, 1 - 1e-4))


def draw_study(rng: np.random.Generator, world: World, seed_sd: float) -> list[dict]:
    """The arguments of gap_verdict at each look. Every scoring has luck of its own, on the curve too."""
    hardness = rng.standard_normal(world.problems, dtype=np.float32) * (1 - OWN_NOISE) ** 0.5

    def score(accuracy: float, runs: int = max(world.looks), sd: float = seed_sd) -> np.ndarray:
        noise = rng.standard_normal((runs, world.problems), dtype=np.float32) * OWN_NOISE**0.5
        return hardness + noise < _thresholds(rng, accuracy, runs, sd)

    base, standard, oracle = world.accuracies
    rise = STEPS[-1] if world.climbing else STEPS[1]
    arms = {"base": score(base, 1, 0), "standard": score(standard), "oracle": score(oracle)}
    curve = {step: score(base + (oracle - base) * min(1, step / rise)) for step in STEPS[:-1]}
    lenient = arms | {"base": score(standard, 1, 0)} if world.format_only else arms
    return [
        {
            **{arm: scores[:seeds] for arm, scores in arms.items()},
            "oracle_curve": {step: scores[:seeds] for step, scores in curve.items()},
            "oracle_steps": STEPS[-1],
            "lenient": {arm: scores[:seeds] for arm, scores in lenient.items()} if world.format_only else None,
            "cut_off": dict.fromkeys(arms, hardness > ndtri(1 - world.cut_off)),
        }
        for seeds in world.looks
    ]


def verdict_rates(rng: np.random.Generator, world: World, seed_sd: float, trials: int) -> Counter[str]:
    rates: Counter[str] = Counter()
    for _ in range(trials):
        looks = draw_study(rng, world, world.seed_sd or seed_sd)
        rates.update({gap_verdict(**arguments).label for arguments in looks})
    return Counter({label: count / trials for label, count in rates.items()})


def bound_coverage(rng: np.random.Generator, world: World, seed_sd: float, trials: int) -> float:
    """How often the bound is at least the oracle's true lead, in a study that has no curve and so is inconclusive."""
    _, standard, oracle = world.accuracies
    verdicts = [gap_verdict(**draw_study(rng, world, seed_sd)[0] | {"oracle_curve": None}) for _ in range(trials)]
    return float(np.mean([each.bound >= oracle - standard for each in verdicts if each.bound is not None]))


def foretold(world: World, seed_sd: float) -> float:
    base, standard, oracle = world.accuracies
    assumed = forecast.PowerAssumptions(
        base=base, trained=oracle, gap=1 - standard / oracle, seed_sd=seed_sd, disagreement=0.1, lasting=0.0
    )
    found = forecast.forecast(assumed, forecast.SampleSize(problems=world.problems, seeds=3), MarginLimits())
    return found.chance_of_gap if world.label == "gap" else found.chance_of_no_gap


@dataclass(frozen=True, kw_only=True)
class Pool:
    """SDs are those of a run's accuracy, of its latent skill at each kind of problem, and of its relative memory."""

    half: int = 128
    splits: int = 3
    seen: float = 0.65
    gap: float = 0.1
    seed_sd: float = 0.065
    kind_sd: float = 0.0
    memory_sd: float = 0.0


POOLS = {
    "128 a half, 3 splits, a seed SD of 6.5 points": Pool(),
    "Runs differ in the kinds of problem that they are good at": Pool(kind_sd=0.4),
    "Runs differ by 30% in how much they remember": Pool(memory_sd=0.3),
    "No true gap": Pool(gap=0.0),
    "2 splits": Pool(splits=2),
    "Seeds hardly differ": Pool(seed_sd=0.005),
    "2,000 a half, and runs differ in all three ways": Pool(half=2000, kind_sd=0.4, memory_sd=0.3),
}


def draw_runs(rng: np.random.Generator, pool: Pool, seen: np.ndarray, hardness: np.ndarray) -> np.ndarray:
    """Thresholds are widened by the runs' own variance, so that the mean accuracies are the pool's."""
    runs, problems = seen.shape
    luck_sd = pool.seed_sd / (np.exp(-(ndtri(pool.seen) ** 2) / 2) / np.sqrt(2 * np.pi))
    width = np.sqrt(1 + luck_sd**2 + pool.kind_sd**2)
    unseen, top = ndtri([pool.seen * (1 - pool.gap), pool.seen]) * width
    memory = (top - unseen) * rng.normal(1, pool.memory_sd, (runs, 1))
    skill = (
        rng.normal(0, luck_sd, (runs, 1)) + rng.normal(0, pool.kind_sd, (runs, KINDS))[:, np.arange(problems) % KINDS]
    )
    return hardness + rng.normal(0, OWN_NOISE**0.5, seen.shape) < unseen + skill + memory * seen


def draw_halves(rng: np.random.Generator, pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    first = np.array([rng.permutation(2 * pool.half) < pool.half for _ in range(pool.splits)])
    seen = np.stack([first, ~first], axis=1).reshape(2 * pool.splits, -1)
    return seen, rng.normal(0, (1 - OWN_NOISE) ** 0.5, 2 * pool.half)


def _summary(gaps: list, truth: float) -> tuple[float, float, float]:
    low, high = np.array([(gap.low, gap.high) for gap in gaps]).T
    return float(np.mean((low <= truth) & (truth <= high))), float(np.mean(high - low) / 2), float(np.mean(low > 0))


def cross_fitted(rng: np.random.Generator, pool: Pool, trials: int) -> tuple[float, float, float]:
    """The coverage, the mean half-width, and the share of intervals above zero."""
    drawn = (draw_halves(rng, pool) for _ in range(trials))
    return _summary([cross_fitted_gap(draw_runs(rng, pool, seen, hard), seen) for seen, hard in drawn], pool.gap)


# The true gap, and the least and the most that one split of 128 + 128 problems may say "gap".
ONE_SPLIT = ((0.0, 0, 0.035), (0.03, 0, 0.06), (0.2, 0.85, 1))


def one_split(rng: np.random.Generator, gap: float, trials: int) -> float:
    """How often two runs say "gap", after a base model at 30%. Runs differ by 30% in how much they remember."""
    pool, found = Pool(splits=1, gap=gap, memory_sd=0.3), 0
    for _ in range(trials):
        seen, hardness = draw_halves(rng, pool)
        scores = 1.0 * draw_runs(rng, pool, seen, hardness)
        fit = CrossFitScores.of(scores[:1], scores[1:], seen[:1])
        evidence = VerdictEvidence(
            standard=ArmScores(name="unseen half", correct=fit.unseen),
            oracle=ArmScores(name="seen half", correct=fit.seen),
            base=ArmScores(name="base model", correct=1.0 * (hardness[None] < ndtri(0.3))),
            in_a=fit.in_a,
        )
        found += decide(evidence, NextSteps()).label == "gap"
    return found / trials


def two_algorithms(rng: np.random.Generator, first: Pool, second: Pool, trials: int) -> tuple[float, float, float]:
    gaps = []
    for _ in range(trials):
        seen, hardness = draw_halves(rng, first)
        scores = (1.0 * draw_runs(rng, pool, seen, hardness) for pool in (first, second))
        gaps.append(gap_difference(*(CrossFitScores.of(each[::2], each[1::2], seen[::2]) for each in scores)))
    return _summary(gaps, first.gap - second.gap)


def plain_opg(rng: np.random.Generator, pool: Pool, seeds: int, trials: int) -> tuple[float, float, float]:
    """With one half as the train split and the other as the test split."""
    seen = np.repeat([[False], [True]], seeds, axis=0) * np.ones(pool.half, dtype=bool)
    arms = (draw_runs(rng, pool, seen, draw_halves(rng, pool)[1][: pool.half]) for _ in range(trials))
    return _summary([oracle_performance_gap(each[:seeds], each[seeds:]) for each in arms], pool.gap)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    trials, rng, missed = parser.parse_args().trials, np.random.default_rng(0), []

    print("| World | Base, standard, oracle | Problems | Verdict | Required | SD 0.2 | SD 0.5 |\n" + "|---" * 7 + "|")
    for world in WORLDS:
        sds = [world.seed_sd] if world.seed_sd else SEED_SDS
        rates = [verdict_rates(rng, world, sd, trials)[world.label] for sd in sds]
        missed += [world.name] * any(not world.least <= rate <= world.most for rate in rates)
        cells = [
            f"{rate:.1%}" + f" ({foretold(world, sd):.0%})" * bool(world.least)
            for rate, sd in zip(rates, sds, strict=True)
        ]
        required = f"at least {world.least:.0%}" if world.least else f"at most {100 * world.most:g}%"
        accuracies = ", ".join(f"{100 * each:g}" for each in world.accuracies)
        row = [world.name, accuracies, f"{world.problems:,}", f"*{world.label}*", required, *cells, ""]
        print("| " + " | ".join(row[:7]) + " |", flush=True)

    holds = [bound_coverage(rng, SMALL_GAP, sd, trials) for sd in SEED_SDS]
    print(f"\nThe bound of an inconclusive verdict holds in {min(holds):.1%} to {max(holds):.1%}.")
    missed += ["The bound"] * (min(holds) < 0.95)
    for gap, least, most in ONE_SPLIT:
        rate = one_split(rng, gap, 2 * trials)
        print(f"With a true gap of {gap:.0%}, one split says *gap* in {rate:.1%}.")
        missed += [f"One split, with a gap of {gap:.0%}"] * (not least <= rate <= most)

    print("\n| Design | Runs | Coverage | Half-width | Above zero |\n|---|---:|---:|---:|---:|")
    rows = {name: (2 * pool.splits, cross_fitted(rng, pool, 2 * trials)) for name, pool in POOLS.items()}
    other = Pool(seen=0.8, gap=0.25, kind_sd=0.4)
    rows["The difference from an algorithm with a gap of 25%"] = 12, two_algorithms(rng, other, Pool(), 2 * trials)
    missed += [name for name, (_, (coverage, _, _)) in rows.items() if not 0.92 <= coverage <= 0.98]
    rows |= {
        f"The OPG, {seeds} seeds": (2 * seeds, plain_opg(rng, Pool(), seeds, trials)) for seeds in (3, 10, 20, 30, 40)
    }
    for name, (runs, (coverage, half_width, power)) in rows.items():
        print(f"| {name} | {runs} | {coverage:.1%} | {half_width:.1%} | {power:.0%} |")
    narrower = rows["The OPG, 3 seeds"][1][1] / next(iter(rows.values()))[1][1]
    print(f"\nWith six runs each, the cross-fitted interval is {narrower:.1f} times narrower than the OPG's.")
    print(f"Missed: {'; '.join(missed)}." if missed else "Every required rate is met.")
    return int(bool(missed) or narrower < 3)


if __name__ == "__main__":
    sys.exit(main())
