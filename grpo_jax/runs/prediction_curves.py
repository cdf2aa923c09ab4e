"""What a user says of how imported models were trained, as learning curves and efforts. Nothing else is filled in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from grpo_jax.errors import require
from grpo_jax.runs.prediction_files import STEP
from grpo_jax.runs.prediction_rows import PredictionFile
from grpo_jax.runs.records import TrainingStats

# Takes the name of a setting under predictions, and the paths that it gave.
Reader = Callable[[str, Sequence[Path]], list[PredictionFile]]


@dataclass(frozen=True, kw_only=True)
class DeclaredTraining:
    """Of one arm. `curves` has, for each seed, the predictions of its checkpoints. `learning_rate` was constant."""

    curves: Sequence[Path] = ()
    steps: int | None = None
    problems: int | None = None
    prompts_per_step: int | None = None
    learning_rate: float | None = None


def with_training(
    role: str, finals: Sequence[PredictionFile], training: DeclaredTraining, read: Reader, notes: list[str]
) -> list[PredictionFile]:
    """Each seed at its last step, with as `earlier` the steps that all the seeds were scored at."""
    require(
        len(training.curves) in (0, len(finals)),
        f"predictions.{role}_curve needs one entry for each of the {len(finals)} in predictions.{role}, and has "
        f"{len(training.curves)}. One entry covers all of a seed's steps: write {STEP} in its path for the step's "
        "number, or give one file with a column called step.",
    )
    curves: Sequence[PredictionFile | None] = read(f"{role}_curve", training.curves) or [None] * len(finals)
    seeds = [_one_seed(role, final, curve, training.steps) for final, curve in zip(finals, curves, strict=True)]
    scored = [{step.step or 0 for step in seed.earlier} for seed in seeds]
    shared = set.intersection(*scored)
    if any(scored) and len({seed.step for seed in seeds}) > 1:
        ends = ", ".join(f"{seed.path} at {seed.step or 'an unknown one'}" for seed in seeds)
        notes.append(f"The {role} arm has no learning curve, since its seeds end at different steps: {ends}.")
        shared = set()
    elif left_out := sorted(set.union(*scored) - shared):
        notes.append(f"The {role} arm's curve leaves out steps that not every seed has: {str(left_out)[1:-1]}.")
    return [replace(seed, earlier=tuple(step for step in seed.earlier if step.step in shared)) for seed in seeds]


def _one_seed(role: str, final: PredictionFile, curve: PredictionFile | None, steps: int | None) -> PredictionFile:
    require(
        not (steps and final.step) or steps == final.step,
        f"predictions.{role}_steps={steps}, but {final.path} ends at step {final.step}. Give the final predictions as "
        f"predictions.{role}, and earlier ones as predictions.{role}_curve.",
    )
    last, earlier = steps or final.step, final.earlier
    if curve:
        require(not earlier, f"{final.path} brings its own curve. Leave out predictions.{role}_curve.")
        require(
            curve.step is not None,
            f"{curve.path} does not say its step. Write {STEP} in the path for the step's number, as in "
            f"checkpoint-{STEP}.csv, or add a column called step.",
        )
        require(last, f"A curve needs the step of {final.path} too. Add predictions.{role}_steps=N.")
        require(
            (curve.step or 0) <= (last or 0),
            f"{curve.path} is of step {curve.step}, after the last of predictions.{role}, {last}.",
        )
        earlier = (*curve.earlier, replace(curve, earlier=()))
    # Step 0 is the base model, and the last step is the final predictions'.
    return replace(final, step=last, earlier=tuple(one for one in earlier if one.step and one.step != last))


def efforts(seeds: Sequence[PredictionFile], training: DeclaredTraining) -> Sequence[TrainingStats | None]:
    """None for all unless every seed's steps are known. Records from a run keep the effort that it stored."""
    if not all(seed.step for seed in seeds):
        return [None] * len(seeds)
    rate = training.learning_rate
    return [
        seed.effort
        or TrainingStats(
            problems=training.problems,
            steps=seed.step or 0,
            updates=None,
            tokens=None,
            seconds=None,
            peak_learning_rate=rate,
            learning_rates={one.step or 0: rate for one in (*seed.earlier, seed)} if rate else {},
        )
        for seed in seeds
    ]
