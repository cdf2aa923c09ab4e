"""A learner at the step of its last whole checkpoint or else at its first, from the model or from another run."""

from dataclasses import replace
from typing import Any

import numpy as np

from grpo_jax.models.decoder import Decoder
from grpo_jax.models.lora import LoraConfig, Trainable, abstract_trainable, new_adapters
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.weights import load_decoder
from grpo_jax.runs.arm_dir import find_checkpoint
from grpo_jax.runtime.hardware import Hardware, HardwareConfig
from grpo_jax.training.checkpoints import Checkpoints, TrainingProgress
from grpo_jax.training.early_stopping import StallCounters
from grpo_jax.training.learner import Learner, TrainConfig
from grpo_jax.training.memory import size_update
from grpo_jax.training.offsets import with_offsets, without_offsets
from grpo_jax.training.update import TrainState, zero_moments


def start_learner(
    source: ModelFiles,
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
    may_restart: bool = False,
) -> tuple[Learner, TrainingProgress]:
    """Returns a learner and how far it has come.

    `longest` is the most tokens in a prompt and its completion. `frozen` is the base that adapters are put on.
    """
    model, mesh = source.weights_architecture, hardware.mesh
    hardware = size_update(hardware, hardware_config, model, lora, longest)
    if checkpoints and (
        saved := checkpoints.latest_whole(abstract_trainable(model, lora), mesh, may_restart=may_restart)
    ):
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
            tally=StallCounters(),
            earlier_updates=_updates(state),
        )
    else:
        # Adapters need no offsets: one half starts off the grid, and the other at zero.
        offset = hardware.dtype == "bfloat16" and not lora.rank
        progress = TrainingProgress(
            micro_batch_tokens=hardware.micro_batch_tokens, offset_seed=seed if offset else None, tally=StallCounters()
        )
        if lora.rank:
            weights = new_adapters(model, lora, np.uint32(seed), mesh)
        elif offset:
            weights = with_offsets(load_decoder(source, mesh, "bfloat16"), np.uint32(seed), mesh)
        else:
            weights = load_decoder(source, mesh, "float32")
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


def float32_weights(weights: Trainable, progress: TrainingProgress, source: ModelFiles) -> Trainable:
    """Returns what a float32 export holds. `weights` are on one device, and are used up."""
    if progress.offset_seed is None or not isinstance(weights, Decoder):
        return weights
    mesh = weights.head.sharding.mesh  # type: ignore[attr-defined]
    base, rounded = (load_decoder(source, mesh, dtype) for dtype in ("float32", "bfloat16"))
    return without_offsets(weights, base, rounded, np.uint32(progress.offset_seed))
