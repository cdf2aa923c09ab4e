"""A learner at the step of its last whole checkpoint or else at its first, from the model or from another run."""

from dataclasses import replace
from typing import Any

import numpy as np

from grpo_jax.models.decoder import Decoder
from grpo_jax.models.lora import LoraConfig, Trainable, abstract_trainable, new_adapters
from grpo_jax.models.source import ModelSource
from grpo_jax.models.weights import load_decoder, warn_of_rounding
from grpo_jax.runs.arm_dir import find_checkpoint
from grpo_jax.runtime.hardware import Hardware, HardwareConfig
from grpo_jax.training.checkpoints import Checkpoints, TrainingProgress
from grpo_jax.training.early_stopping import RewardHistory
from grpo_jax.training.learner import Learner, TrainConfig
from grpo_jax.training.memory import size_update
from grpo_jax.training.offsets import with_offsets, without_offsets
from grpo_jax.training.update import TrainState, zero_moments


def start_learner(
    source: ModelSource,
    checkpoints: Checkpoints | None,
    *,
    hardware: Hardware,
    hardware_config: HardwareConfig,
    train: TrainConfig,
    lora: LoraConfig,
    frozen: Decoder | None,
    longest: int,
    vocabulary: int,
    total_updates: int,
    seed: int,
) -> tuple[Learner, TrainingProgress]:
    """`longest` is the most tokens in a prompt and its completion. `frozen` is the base that adapters are put on."""
    model, mesh = source.weights_architecture, hardware.mesh
    warn_of_rounding(source, hardware.dtype)
    hardware = size_update(hardware, hardware_config, model, lora, longest)
    if checkpoints and (saved := checkpoints.latest_whole(abstract_trainable(model, lora), mesh)):
        state, progress = saved
        if hardware_config.micro_batch_tokens is None:
            tokens = min(hardware.micro_batch_tokens, progress.micro_batch_tokens)
            hardware = replace(hardware, micro_batch_tokens=tokens)
        progress = replace(progress, micro_batch_tokens=hardware.micro_batch_tokens)
    elif train.start_from:
        folder, step = find_checkpoint(train.start_from)
        state, earlier = Checkpoints(folder.path).at(step, abstract_trainable(model, lora), mesh)
        progress = TrainingProgress(
            micro_batch_tokens=hardware.micro_batch_tokens,
            offset_seed=earlier.offset_seed,
            tally=RewardHistory(),
            earlier_updates=_updates(state),
        )
    else:
        # Adapters need no offsets: one half starts off the grid, and the other at zero.
        offset = hardware.dtype == "bfloat16" and not lora.rank
        progress = TrainingProgress(
            micro_batch_tokens=hardware.micro_batch_tokens, offset_seed=seed if offset else None, tally=RewardHistory()
        )
        if lora.rank:
            weights = new_adapters(model, lora, np.uint32(seed), mesh)
        else:
            weights = load_decoder(source, mesh, "float32")
        weights = with_offsets(weights, np.uint32(seed), mesh) if offset else weights
        state = TrainState(weights, zero_moments(weights, mesh))
    learner = Learner(
        state,
        train,
        hardware,
        vocabulary=vocabulary,
        total_updates=total_updates,
        frozen=frozen,
        longest=longest,
        updates=_updates(state) - progress.earlier_updates,
    )
    return learner, progress


def _updates(state: TrainState) -> int:
    moments: Any = state.moments
    return int(moments.count)


def float32_weights(weights: Trainable, progress: TrainingProgress, source: ModelSource) -> Trainable:
    """What a float32 export holds. `weights` are on one device, and are used up."""
    if progress.offset_seed is None or not isinstance(weights, Decoder):
        return weights
    base = load_decoder(source, weights.head.sharding.mesh, "float32")  # type: ignore[attr-defined]
    return without_offsets(weights, base, np.uint32(progress.offset_seed))
