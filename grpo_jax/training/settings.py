"""What the training of one model reads."""

from dataclasses import dataclass

from grpo_jax.models.lora import LoraConfig
from grpo_jax.runtime.hardware import HardwareConfig
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.training.checkpoints import CheckpointConfig
from grpo_jax.training.grpo import AlgoConfig
from grpo_jax.training.learner import TrainConfig
from grpo_jax.training.logs import LogConfig


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """`longest` is the most tokens in a sampled sequence that is trained on."""

    steps: int
    seed: int
    longest: int
    stop_early: bool
    train: TrainConfig
    algo: AlgoConfig
    lora: LoraConfig
    sampling: SamplingParams
    checkpoint: CheckpointConfig
    hardware: HardwareConfig
    log: LogConfig
