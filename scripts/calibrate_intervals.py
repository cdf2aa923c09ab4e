"""Measure how often the OPG interval covers a known truth. docs/results.md sums up its table."""

import argparse
import itertools
import sys
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool
from scipy.stats import norm

from grpo_jax.stats.opg import oracle_performance_gap

SEED_SDS = (0.0, 0.005, 0.01, 0.03)
PROBLEM_COUNTS = (100, 500, 1319, 5000)
SEED_COUNTS = (3, 5)
TRUE_GAPS = (0.0, 0.02, 0.2)

# Shares of a latent normal score of variance 1: a problem's difficulty for both arms, and for one arm alone.
SHARED_DIFFICULTY = 0.7
OWN_DIFFICULTY = 0.02
DRAWS_AT_ONCE = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Cell:
    problems: int
    seeds: int
    gap: float
    oracle_accuracy: float
    standard_seed_sd: float
    oracle_seed_sd: float


def draw_arms(rng: np.random.Generator, cell: Cell, trials: int) -> list[Bool[np.ndarray, "trials seeds problems"]]:
    """A response is right where its latent score is under the quantile of the arm's true accuracy."""

    def noise(variance: float, *shape: int) -> np.ndarray:
        return rng.standard_normal((trials, *shape), dtype=np.float32) * np.float32(variance**0.5)

    difficulty = noise(SHARED_DIFFICULTY, 1, cell.problems)
    arms = []
    for accuracy, seed_sd in (
        (cell.oracle_accuracy * (1 - cell.gap), cell.standard_seed_sd),
        (cell.oracle_accuracy, cell.oracle_seed_sd),
    ):
        threshold = norm.ppf(accuracy)
        seed_share = (seed_sd / norm.pdf(threshold)) ** 2
        latent = noise(1 - SHARED_DIFFICULTY - OWN_DIFFICULTY - seed_share, cell.seeds, cell.problems)
        latent += difficulty + noise(OWN_DIFFICULTY, 1, cell.problems)
        arms.append(latent < threshold + noise(seed_share, cell.seeds, 1))
    return arms


def calibrate(rng: np.random.Generator, cell: Cell, trials: int) -> tuple[float, float]:
    """Coverage, and mean width over that of an interval built from the estimates' own variance."""
    batch = max(1, DRAWS_AT_ONCE // (cell.seeds * cell.problems))
    gaps = [
        oracle_performance_gap(standard, oracle)
        for start in range(0, trials, batch)
        for standard, oracle in zip(*draw_arms(rng, cell, min(batch, trials - start)), strict=True)
    ]
    value, low, high = np.array([(gap.value, gap.low, gap.high) for gap in gaps]).T
    ideal_width = 2 * norm.ppf(0.975) * value.std(ddof=1)
    return float(np.mean((low <= cell.gap) & (cell.gap <= high))), float(np.mean(high - low) / ideal_width)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--problems", type=int, nargs="+", default=PROBLEM_COUNTS)
    parser.add_argument("--oracle-accuracy", type=float, default=0.65)
    parser.add_argument("--steady-standard", action="store_true", help="only the oracle varies from seed to seed")
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    print("| Problems | Seeds | True OPG | " + " | ".join(f"Seed SD {100 * sd:g}" for sd in SEED_SDS) + " |")
    print("|---:" * (3 + len(SEED_SDS)) + "|")
    results = []
    for problems, seeds, gap in itertools.product(options.problems, SEED_COUNTS, TRUE_GAPS):
        cells = [
            Cell(
                problems=problems,
                seeds=seeds,
                gap=gap,
                oracle_accuracy=options.oracle_accuracy,
                standard_seed_sd=0.0 if options.steady_standard else seed_sd,
                oracle_seed_sd=seed_sd,
            )
            for seed_sd in SEED_SDS
        ]
        row = [calibrate(rng, cell, options.trials) for cell in cells]
        results += row
        shown = " | ".join(f"{coverage:.1%} ({width:.2f})" for coverage, width in row)
        print(f"| {problems:,} | {seeds} | {gap:.0%} | {shown} |", flush=True)
    coverages, widths = np.array(results).T
    print(f"\nCoverage {coverages.min():.1%} to {coverages.max():.1%}; width at most {widths.max():.2f}.")
    return 0 if coverages.min() >= 0.92 and coverages.max() <= 0.99 and widths.max() <= 1.5 else 1


if __name__ == "__main__":
    sys.exit(main())
