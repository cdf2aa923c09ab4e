"""Simulates comparisons of methods, and prints how often they find a false difference and a real one.

python -m scripts.calibrate_comparisons [RUNS]

A problem has a hardness, and a run answers it rightly if its skill and some noise exceed that. About a tenth of the
answers differ between two runs. Each method also has an effect of its own on each problem, with a mean of 0.
"""

import sys
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from grpo_jax import compare_methods

PROBLEMS, ACCURACY = 1319, 0.6
NOISE, METHOD_EFFECT = 0.2, 0.1
# The SD of each method's accuracy over seeds, in points.
SEED_SDS = {
    "5 methods, no seed noise": [0] * 5,
    "5 methods, SD 0.5": [0.5] * 5,
    "5 methods, SD 2": [2] * 5,
    "5 methods, SD 0.5 to 3": [0.5, 1, 1.5, 2, 3],
    "5 methods, one with SD 4": [0.5] * 4 + [4],
    "3 methods, SD 1 to 3": [1, 2, 3],
    "2 methods, SD 2": [2, 2],
    "2 methods, one with SD 4": [0.5, 4],
}


def simulate(rng: np.random.Generator, sds: Sequence[float], seeds: int, lead: float = 0.0) -> dict[str, np.ndarray]:
    """Returns each method's scores. The first is ahead by `lead`."""
    hardness, scale, scores = rng.normal(size=PROBLEMS), np.sqrt(1 + NOISE**2 + METHOD_EFFECT**2), {}
    for method, sd in enumerate(sds):
        accuracy = ACCURACY + lead * (method == 0) + rng.normal(0, sd / 100, (seeds, 1))
        noise = rng.normal(0, METHOD_EFFECT, PROBLEMS) + rng.normal(0, NOISE, (seeds, PROBLEMS))
        scores[str(method)] = (scale * ndtri(accuracy) + noise > hardness).astype(float)
    return scores


def measure(sds: Sequence[float], seeds: int, runs: int) -> tuple[float, float, float]:
    """Returns the share of runs with some false difference, the mean resolution, and the power at that difference."""
    rng = np.random.default_rng(0)
    null = [compare_methods(simulate(rng, sds, seeds)) for _ in range(runs)]
    false = np.mean([any(pair.separated for pair in found.pairs.values()) for found in null])
    resolution = float(np.mean([found.resolution for found in null]))
    real = (compare_methods(simulate(rng, sds, seeds, resolution)) for _ in range(runs))
    power = np.mean([found.pairs["0", str(other)].separated for found in real for other in range(1, len(sds))])
    return float(false), resolution, float(power)


def main() -> None:
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print(f"{'World':<28}Seeds  False  Resolution  Power")
    for name, sds in SEED_SDS.items():
        for seeds in (3, 5):
            false, resolution, power = measure(sds, seeds, runs)
            print(f"{name:<28}{seeds:>5}{false:>7.1%}{100 * resolution:>12.1f}{power:>7.0%}", flush=True)


if __name__ == "__main__":
    main()
