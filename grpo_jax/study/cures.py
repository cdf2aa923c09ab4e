"""What to tell a user whose training has stopped itself. A cure that the run's folder would refuse is no cure."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from grpo_jax.errors import InputError
from grpo_jax.study.folder import has_stored_work
from grpo_jax.study.plan import Arm
from grpo_jax.training.learner import Diverged
from grpo_jax.training.logs import METRICS
from grpo_jax.training.trainer import ModelTrainer, Stalled


@contextmanager
def advising(arm: Arm, trainer: ModelTrainer, *, run_dir: Path | None) -> Iterator[None]:
    assert arm.training
    try:
        yield
    except Stalled as stall:
        saved, where = (", which is saved", "; for that, choose another run_dir") if run_dir else ("", "")
        raise InputError(
            f"{arm.label} stopped at step {trainer.progress.step}{saved}: {stall}{where}. "
            "To go on regardless, set stop_early=false."
        ) from None
    except Diverged as fault:
        has_own_rate = arm.training.algorithm == "sft" and arm.training.sft.learning_rate
        cure = f"Lower {'sft' if has_own_rate else 'train'}.learning_rate"
        if arm.training.train.weight_decay:
            cure += " or train.weight_decay"
        if arm.training.algorithm == "grpo" and arm.training.algo.advantage != "standardised":
            cure += ", or the size of the rewards"
        if run_dir and _holds_training(run_dir):
            cure += f", and choose another run_dir: {run_dir} holds work that was done with the present settings"
        raise InputError(
            f"{arm.label} diverged in step {trainer.progress.step + 1}: {fault}. Those weights were not saved. {cure}."
        ) from None


def _holds_training(run_dir: Path) -> bool:
    """It is a study's folder or a Trainer's."""
    logs = [*run_dir.glob(METRICS), *run_dir.glob(f"arms/*/*/{METRICS}")]
    return any(has_stored_work(path.parent) for path in logs)
