"""The stress tests that a run has designs for, analysed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from grpo_jax.errors import require
from grpo_jax.runs import store
from grpo_jax.runs.designs import Designs
from grpo_jax.runs.records import COUNTERFACTUAL
from grpo_jax.stats.arms import Arm, StoredRun, load_arms
from grpo_jax.stress.counterfactual.analysis import Counterfactual, analyse_counterfactual
from grpo_jax.stress.counterfactual.pair import Pair
from grpo_jax.stress.difficulty.analysis import Difficulty, analyse_difficulty
from grpo_jax.stress.distribution.analysis import Distribution, analyse_distribution

TESTS = ("difficulty", "distribution", "counterfactual")


@dataclass(frozen=True, kw_only=True)
class StressTests:
    """`twin_arms` are the arms as scored on the counterfactual pairs."""

    difficulty: Difficulty | None
    distribution: Distribution | None
    counterfactual: Counterfactual | None
    twin_arms: dict[str, Arm]
    not_run: dict[str, str]


def analyse_stress_tests(stored: StoredRun, designs: Designs) -> StressTests:
    counterfactual = None
    twin_arms: dict[str, Arm] = {}
    if designs.counterfactual:
        twin_arms, missing = _load_twins(stored, designs.counterfactual.pairs)
        counterfactual = analyse_counterfactual(designs.counterfactual.pairs, twin_arms, missing)
    return StressTests(
        difficulty=analyse_difficulty(stored, designs.difficulty) if designs.difficulty else None,
        distribution=analyse_distribution(stored, designs.distribution) if designs.distribution else None,
        counterfactual=counterfactual,
        twin_arms=twin_arms,
        not_run=designs.not_run,
    )


def _load_twins(stored: StoredRun, pairs: Sequence[Pair]) -> tuple[dict[str, Arm], dict[str, list[int]]]:
    """The arms that were scored on the pairs, and the seeds that are still to be."""
    source = stored.folder / "designs.json"
    twins = [twin for pair in pairs for twin in (pair.changed, pair.ordinary)]
    require(twins, f"{source} has a counterfactual test with no pairs.")
    require(len({twin.id for twin in twins}) == len(twins), f"{source} gives two counterfactual twins the same id.")
    finished, missing = {}, {}
    for entry in stored.run.arms:
        if entry.role in ("base", "standard") and entry.fraction == 1:
            # A seed that is being trained further may still hold the pairs' records from its earlier weights.
            folders = {
                seed: store.set_folder(store.arm_folder(stored.folder, entry.name, seed), COUNTERFACTUAL)
                for seed in entry.seeds
                if seed not in stored.missing.get(entry.name, ())
            }
            finished[entry] = {seed: folder for seed, folder in folders.items() if store.is_finished(folder)}
            if seeds := [seed for seed in entry.seeds if seed not in finished[entry]]:
                missing[entry.name] = seeds
    arms = load_arms(finished, twins, source)
    for name, arm in arms.items():
        require(
            arm.recited is not None and not np.isnan(arm.recited[:, ::2]).any(),
            f"The counterfactual records of {name} do not say, for every changed twin, whether the answer was "
            "recited. Score the pairs again.",
        )
        on_test = dict(zip(stored.arms[name].seeds, stored.arms[name].predictions, strict=True))
        for seed, records in zip(arm.seeds, arm.predictions, strict=True):
            require(
                records[0].step == on_test[seed][0].step,
                f"{finished[arm.entry][seed]} was scored at step {records[0].step} and the test split at step "
                f"{on_test[seed][0].step}. Remove that folder and run the study again.",
            )
    return arms, missing
