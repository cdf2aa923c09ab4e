"""The weights under training, and one optimiser update over any number of micro-batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Float

from grpo_jax.errors import InputError, require
from grpo_jax.kernels.choice import choose_stream_attention
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.lora import Trainable, assemble
from grpo_jax.runtime.hardware import Hardware, large_allocation
from grpo_jax.runtime.sharding import TENSOR
from grpo_jax.runtime.sizes import lane_within
from grpo_jax.training import update
from grpo_jax.training.losses import LossConfig, LossInputs
from grpo_jax.training.meter import PerformanceMeter
from grpo_jax.training.packing import MicroBatch, TokenizedExample, blank_micro_batch, lane_counts, pack
from grpo_jax.training.update import PassSetup, TrainState

LogProbs = list[Float[np.ndarray, " length"]]

MOST_STEPS = 10**9
# No update that trains a model makes its weights this many times larger.
MOST_GROWTH = 10


class Diverged(InputError):
    """Raised when training diverges. The weights are ruined, and must not be saved."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The length of training and the optimiser.

    `steps`, when set, takes the place of `epochs`. `start_from` is a checkpoint of another run.
    """

    steps: int | None = None
    epochs: float = 1.0
    prompts_per_step: int = 8
    learning_rate: float = 1e-6
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup_updates: int = 0
    weight_decay: float = 0.0
    max_grad_norm: float = 1.0
    adam_beta1: float = 0.9
    adam_beta2: float = 0.999
    adam_epsilon: float = 1e-8
    start_from: str | None = None

    def __post_init__(self) -> None:
        for name in ("steps", "epochs", "prompts_per_step", "learning_rate", "max_grad_norm", "adam_epsilon"):
            value = getattr(self, name)
            require(value is None or value > 0, f"train.{name} must be above 0, not {value}.")
        for name in ("steps", "epochs"):
            value = getattr(self, name)
            require(value is None or value <= MOST_STEPS, f"train.{name} must be at most {MOST_STEPS:,}, not {value}.")
        for name in ("warmup_updates", "weight_decay"):
            require(getattr(self, name) >= 0, f"train.{name} must be 0 or more, not {getattr(self, name)}.")
        require(all(0 <= beta < 1 for beta in self.adam[:2]), "Adam's betas must be at least 0 and below 1.")

    @property
    def adam(self) -> tuple[float, float, float]:
        return self.adam_beta1, self.adam_beta2, self.adam_epsilon

    def steps_for(self, problems: int) -> int:
        return self.steps or math.ceil(self.epochs * problems / self.prompts_per_step)

    def learning_rate_at(self, update: int, total: int) -> float:
        """The rate of update number `update`, from 0, of `total`."""
        if update < self.warmup_updates:
            return self.learning_rate * (update + 1) / self.warmup_updates
        done = (update - self.warmup_updates) / max(1, total - self.warmup_updates)
        decay = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
        return self.learning_rate * decay[self.schedule]


@dataclass(frozen=True, kw_only=True)
class Batch:
    """The examples of one update. With no old log-probs, they were sampled from the present weights.

    `weights` holds, for each example, the weight in the loss of each of its tokens, or one for them all.
    """

    examples: Sequence[TokenizedExample]
    weights: Sequence[Float[np.ndarray, " length"]] | Float[np.ndarray, " examples"]
    advantages: Float[np.ndarray, " examples"]
    old_log_probs: LogProbs | None = None
    reference_log_probs: LogProbs | None = None
    sampler_log_probs: LogProbs | None = None


@dataclass(frozen=True, kw_only=True)
class Gradient:
    """The gradient of one batch. `log_probs` are the policy's for each example, and `clipped` counts tokens."""

    value: Trainable
    loss: float
    log_probs: LogProbs
    clipped: int


class Learner:
    """Holds the weights and the optimiser's state, computes gradients and applies them.

    With `frozen` weights, the state's are adapters over them. Few examples should have over `longest` tokens.
    `updates` counts this run's. Adam's own count also has those of a run that this one started from.
    """

    def __init__(
        self,
        state: TrainState,
        config: TrainConfig,
        hardware: Hardware,
        *,
        vocabulary: int,
        total_updates: int,
        frozen: Decoder | None = None,
        longest: int = 1,
        updates: int = 0,
    ) -> None:
        self.state, self._config, self._hardware, self._total_updates = state, config, hardware, total_updates
        self._frozen, self._vocabulary, self.meter = frozen, vocabulary, PerformanceMeter(hardware)
        self._passes = update.passes(hardware)
        self._longest, self._compiled = longest, set[Any]()
        self.updates, self._weights_norm = updates, 0.0

    @property
    def decoder(self) -> Decoder:
        return assemble(self.state.weights, self._frozen)

    def log_probs(self, decoder: Decoder, examples: Sequence[TokenizedExample], temperature: float) -> LogProbs:
        with self.meter.phase("reference"):
            setup, micros = self._pack(decoder, examples, temperature, products=1)
            with large_allocation(self._hardware):
                scores = [self._passes.score(decoder, micro.inputs, setup) for micro in micros]
            return _by_example(micros, scores)

    def gradient(self, batch: Batch, objective: LossConfig, temperature: float) -> Gradient:
        weights, on_policy = self.state.weights, batch.old_log_probs is None
        with self.meter.phase("gradient"):
            # Frozen weights need no gradient of their own, which is one of each product's three.
            products = 3 if self._frozen is None else 2
            setup, micros = self._pack(self.decoder, batch.examples, temperature, products)
            total, outputs = update.zero_gradient(weights, self._hardware.mesh), list[update.PassOutputs]()
            for micro in micros:
                targets = _targets(micro, batch)
                jax.block_until_ready(outputs[-1:])  # Or several micro-batches' activations could be held at once.
                with large_allocation(self._hardware):
                    total, output = self._passes.add_gradient(
                        total, weights, self._frozen, micro.inputs, targets, on_policy, setup, objective
                    )
                outputs.append(output)
            return Gradient(
                value=total,
                loss=sum(float(np.asarray(output.losses).sum()) for output in outputs),
                log_probs=_by_example(micros, [output.log_probs for output in outputs]),
                clipped=sum(int(np.asarray(output.clipped).sum()) for output in outputs),
            )

    def apply(self, gradient: Gradient) -> dict[str, float]:
        """Makes one optimiser update, and returns its metrics."""
        with self.meter.phase("optimiser"):
            before = self._weights_norm or float(update.gradient_norm(self.state.weights))
            metrics = self._apply(gradient)
            self._weights_norm = float(update.gradient_norm(self.state.weights))
        if not self._weights_norm <= MOST_GROWTH * before:
            raise Diverged(
                f"update {self.updates}, at a rate of {metrics['learning_rate']:g}, took the norm of the weights from "
                f"{before:.3g} to {self._weights_norm:.3g}"
            )
        return metrics

    def _pack(
        self, decoder: Decoder, examples: Sequence[TokenizedExample], temperature: float, products: int
    ) -> tuple[PassSetup, list[MicroBatch]]:
        hardware, model = self._hardware, decoder.architecture
        longest = max(self._longest, *(len(prompt) + len(completion) for prompt, completion in examples))
        lane = lane_within(hardware.micro_batch_tokens, longest) if hardware.fixed_shapes else None
        micros = pack(examples, hardware.micro_batch_tokens, hardware.rows, lane)
        tokens = sum(micro.tokens for micro in micros)
        self.meter.count(
            flops=products * model.forward_flops(tokens, sum(len(ids) for _, ids in examples)),
            tokens=tokens,
            places=sum(micro.inputs.stream.ids.size for micro in micros),
        )
        program = (products, decoder.head.dtype, jax.tree.structure(decoder))
        if lane and program not in self._compiled:
            # A size that this batch does not need is run empty, so that it is not compiled hours into the run.
            self._compiled.add(program)
            needed = {micro.inputs.stream.ids.shape[1] // lane for micro in micros}
            unused = set(lane_counts(hardware.micro_batch_tokens, lane)) - needed
            micros += [blank_micro_batch(hardware.rows, lanes, lane) for lanes in sorted(unused)]
        heads = model.head_shape(hardware.dtype, hardware.mesh.shape[TENSOR])
        attention = choose_stream_attention(hardware, heads, lane)
        return PassSetup.on(hardware, attention, temperature=temperature, vocabulary=self._vocabulary), micros

    def _apply(self, gradient: Gradient) -> dict[str, float]:
        norm = float(update.gradient_norm(gradient.value))
        if not math.isfinite(norm):
            raise Diverged(f"the gradient of update {self.updates + 1} is not finite")
        learning_rate = self._config.learning_rate_at(self.updates, self._total_updates)
        self.updates += 1  # First, since the old state is gone as soon as the update begins.
        self.state = update.apply_gradient(
            self.state,
            gradient.value,
            scale=self._config.max_grad_norm / max(norm, self._config.max_grad_norm),
            learning_rate=learning_rate,
            weight_decay=self._config.weight_decay,
            mesh=self._hardware.mesh,
            adam=self._config.adam,
        )
        return {"loss": gradient.loss, "grad_norm": norm, "learning_rate": learning_rate}


def _targets(micro: MicroBatch, batch: Batch) -> LossInputs:
    sequence = np.zeros(micro.inputs.targets.shape, np.int32)
    for row, span in micro.spans.values():
        sequence[row, span] = span.start
    values = (batch.weights, batch.advantages, batch.old_log_probs, batch.reference_log_probs, batch.sampler_log_probs)
    tables = [micro.spread(np.zeros(len(batch.examples)) if value is None else value) for value in values]
    return LossInputs._make([*tables[:2], sequence, *tables[2:]])


def _by_example(micros: Sequence[MicroBatch], tables: Sequence[jax.Array]) -> LogProbs:
    found = {n: row for micro, table in zip(micros, tables, strict=True) for n, row in micro.collect(table).items()}
    return [found[index] for index in range(len(found))]
