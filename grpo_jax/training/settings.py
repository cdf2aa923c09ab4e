"""The settings that the training of one model reads. A study's settings add to them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from grpo_jax.data.prompts import PromptConfig
from grpo_jax.errors import require
from grpo_jax.models.lora import LoraConfig
from grpo_jax.runtime import storage
from grpo_jax.runtime.hardware import HardwareConfig
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.training.checkpoints import CheckpointConfig
from grpo_jax.training.grpo import AlgoConfig
from grpo_jax.training.learner import TrainConfig
from grpo_jax.training.logs import LogConfig
from grpo_jax.training.sft import SFTConfig
from grpo_jax.training.tracking import WandbConfig


@dataclass(frozen=True, kw_only=True)
class SamplingConfig(SamplingParams):
    """How rollouts are sampled in training. A training problem with a longer prompt is left out and named."""

    max_prompt_tokens: int = 1024

    @property
    def prompt_room(self) -> int:
        return self.max_prompt_tokens


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """Everything that decides how one model is trained."""

    run_dir: str = "runs/default"
    stop_early: bool = True
    prompt: PromptConfig = field(default_factory=PromptConfig)
    algo: AlgoConfig = field(default_factory=AlgoConfig)
    sft: SFTConfig = field(default_factory=SFTConfig)
    lora: LoraConfig = field(default_factory=LoraConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    hardware: HardwareConfig = field(default_factory=HardwareConfig)
    log: LogConfig = field(default_factory=LogConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    def __post_init__(self) -> None:
        require(
            "://" not in self.run_dir or self.run_dir.startswith(storage.BUCKETS),
            "run_dir must be a folder or a gs:// bucket, not a URL of another kind.",
        )

    @property
    def longest(self) -> int:
        """The most tokens in a sampled sequence that is trained on."""
        return self.sampling.max_prompt_tokens + self.sampling.max_new_tokens

    def overridden(self, overrides: Mapping[str, Any]) -> Self:
        """Returns these settings with other values for some keys, such as {"algo.kl_coef": 0.0}."""
        changes: dict[str, Any] = {}
        for key, value in overrides.items():
            group, _, name = key.rpartition(".")
            changes[group or name] = (
                replace(changes.get(group, getattr(self, group)), **{name: value}) if group else value
            )
        return replace(self, **changes)

    def for_algorithm(self, algorithm: str) -> Self:
        """Returns the settings that this algorithm trains with, since SFT may have a learning rate of its own."""
        has_own_rate = algorithm == "sft" and self.sft.learning_rate
        return self.overridden({"train.learning_rate": self.sft.learning_rate}) if has_own_rate else self
