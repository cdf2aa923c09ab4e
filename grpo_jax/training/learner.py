"""The weights under training, and one optimiser update over any number of micro-batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from grpo_jax.errors import require
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.hardware import Hardware
from grpo_jax.training import update
from grpo_jax.training.losses import Objective, Targets
from grpo_jax.training.packing import Example, pack
from grpo_jax.training.update import Scorer, TrainState

LogProbs = list[Float[np.ndarray, " length"]]


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """`steps`, when set, takes the place of `epochs`."""

    steps: int | None = None
    epochs: float = 1.0
    prompts_per_step: int = 8
    learning_rate: float = 1e-6
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup_updates: int = 0
    weight_decay: float = 0.0
    max_grad_norm: float = 1.0

    def __post_init__(self) -> None:
        for name in ("steps", "epochs", "prompts_per_step", "learning_rate", "max_grad_norm"):
            value = getattr(self, name)
            require(value is None or value > 0, f"train.{name} must be above 0, not {value}.")
        for name in ("warmup_updates", "weight_decay"):
            require(getattr(self, name) >= 0, f"train.{name} must be 0 or more, not {getattr(self, name)}.")

    def learning_rate_at(self, update: int, total: int) -> float:
        """The rate of update number `update`, from 0, of `total`."""
        if update < self.warmup_updates:
            return self.learning_rate * (update + 1) / self.warmup_updates
        done = (update - self.warmup_updates) / max(1, total - self.warmup_updates)
        decay = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
        return self.learning_rate * decay[self.schedule]


@dataclass(frozen=True, kw_only=True)
class Batch:
    """The examples of one update. With no old log-probs, they were sampled from the present weights."""

    examples: Sequence[Example]
    weights: Float[np.ndarray, " examples"]
    advantages: Float[np.ndarray, " examples"]
    old_log_probs: LogProbs | None = None
    reference_log_probs: LogProbs | None = None


@dataclass(frozen=True, kw_only=True)
class Gradient:
    """`log_probs` are the policy's for each example, and `clipped` counts tokens."""

    value: Decoder
    loss: float
    log_probs: LogProbs
    clipped: int


class Learner:
    def __init__(
        self, state: TrainState, config: TrainConfig, hardware: Hardware, *, vocabulary: int, total_updates: int
    ) -> None:
        self.state, self._config, self._hardware, self._total_updates = state, config, hardware, total_updates
        self._scorer = Scorer(
            mesh=hardware.mesh, dtype=hardware.dtype, remat=hardware.remat, temperature=1.0, vocabulary=vocabulary
        )

    @property
    def updates(self) -> int:
        moments: Any = self.state.moments
        return int(moments.count)

    def log_probs(self, decoder: Decoder, examples: Sequence[Example], temperature: float) -> LogProbs:
        scorer = replace(self._scorer, temperature=temperature)
        found: dict[int, np.ndarray] = {}
        for micro in pack(examples, self._hardware.micro_batch_tokens, self._hardware.mesh.size):
            found |= micro.collect(update.passes(scorer.dtype).score(decoder, micro.inputs, scorer))
        return [found[index] for index in range(len(examples))]

    def gradient(self, batch: Batch, objective: Objective, temperature: float) -> Gradient:
        scorer, absent = replace(self._scorer, temperature=temperature), np.zeros(len(batch.examples))
        total = update.zero_gradient(self.state.weights, self._hardware.mesh)
        loss, clipped = 0.0, 0
        found: dict[int, np.ndarray] = {}
        for micro in pack(batch.examples, self._hardware.micro_batch_tokens, self._hardware.mesh.size):
            sequence = np.zeros(micro.inputs.targets.shape, np.int32)
            for row, span in micro.spans.values():
                sequence[row, span] = span.start
            values = (batch.weights, batch.advantages, batch.old_log_probs, batch.reference_log_probs)
            tables: Any = [micro.spread(absent if value is None else value) for value in values]
            targets = Targets(tables[0], tables[1], sequence, tables[2], tables[3])  # type: ignore[arg-type]
            total, outputs = update.passes(scorer.dtype).add_gradient(
                total, self.state.weights, micro.inputs, targets, batch.old_log_probs is None, scorer, objective
            )
            loss += float(outputs.loss)
            clipped += int(np.sum(outputs.clipped))
            found |= micro.collect(outputs.log_probs)
        return Gradient(value=total, loss=loss, log_probs=[found[i] for i in range(len(found))], clipped=clipped)

    def apply(self, gradient: Gradient) -> dict[str, float]:
        """Make one update, and return its metrics."""
        norm = float(update.gradient_norm(gradient.value))
        require(
            math.isfinite(norm),
            f"The gradient of update {self.updates + 1} is not finite, and was not applied. "
            "Lower train.learning_rate, or check the size of the rewards.",
        )
        learning_rate = self._config.learning_rate_at(self.updates, self._total_updates)
        self.state = update.apply_gradient(
            self.state,
            gradient.value,
            scale=self._config.max_grad_norm / max(norm, self._config.max_grad_norm),
            learning_rate=learning_rate,
            weight_decay=self._config.weight_decay,
            mesh=self._hardware.mesh,
        )
        return {"loss": gradient.loss, "grad_norm": norm, "learning_rate": learning_rate}
