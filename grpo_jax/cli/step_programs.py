"""Traces a training step's programs at their largest shapes, with no weights and no real devices."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

from grpo_jax.kernels.backends import cache_backend, stream_backend
from grpo_jax.kernels.choice import preferred_backend, with_window_support
from grpo_jax.models.architecture import Architecture
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.lora import abstract_trainable, assemble
from grpo_jax.models.rope import rotation_at
from grpo_jax.models.stream import Stream
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.runtime.sharding import spec, weight_shardings
from grpo_jax.runtime.sizes import lane_within
from grpo_jax.sampling import layout, programs
from grpo_jax.sampling.queue import empty_rows
from grpo_jax.sampling.shapes import cache_shape, queue_sizes, replica_setup
from grpo_jax.study.settings import Settings
from grpo_jax.training import update
from grpo_jax.training.custom_algorithm import load_algorithm
from grpo_jax.training.losses import LossInputs
from grpo_jax.training.packing import blank_micro_batch, lane_counts


@dataclass(frozen=True, kw_only=True)
class TracedProgram:
    """One traced program. `live` are all the arrays that a device holds as it starts, its arguments among them."""

    name: str
    traced: Any
    live: Any
    attention: str | None = None

    @property
    def live_bytes(self) -> int:
        arrays = jax.tree.leaves(self.live)
        return sum(int(np.prod(x.sharding.shard_shape(x.shape))) * x.dtype.itemsize for x in arrays)


def step_programs(
    settings: Settings, model: Architecture, hardware: Hardware, replica: Mesh
) -> Iterator[TracedProgram]:
    """Yields the programs of sampling and the update. `replica` is the mesh of devices that decode together."""
    mesh, lora = hardware.mesh, settings.lora
    weights = _weights(abstract_trainable(model, lora), mesh, "float32")
    base = _weights(Decoder(model), mesh, hardware.dtype)
    frozen, reference = base if lora.rank else None, base if settings.algo.kl_coef else None
    moments = update.zero_moments.eval_shape(weights, mesh)
    state = update.TrainState(weights, _weights(moments, mesh))
    held = (state, frozen or reference)
    yield from _sampling(settings, assemble(weights, frozen), hardware, replica, held)

    passes, lane = update.passes(hardware), lane_within(hardware.micro_batch_tokens, settings.longest)
    backend = preferred_backend("attention", hardware)
    attention = stream_backend(backend, hardware, lane)
    setup = update.PassSetup.on(
        hardware, attention, temperature=settings.sampling.temperature, vocabulary=model.vocab_size
    )
    inputs = _placed(
        blank_micro_batch(hardware.rows, lane_counts(hardware.micro_batch_tokens, lane)[1], lane).inputs, mesh
    )
    if reference:
        yield TracedProgram(
            name="reference", traced=passes.score.trace(reference, inputs, setup), live=held, attention=backend
        )
    values = np.zeros(inputs.targets.shape, np.float32)
    targets = _placed(LossInputs._make([values, values, values.astype(np.int32), values, values, values]), mesh)
    objective = load_algorithm(settings.algo, {}).loss
    gradient = passes.add_gradient.trace(weights, weights, frozen, inputs, targets, True, setup, objective)
    yield TracedProgram(name="gradient", traced=gradient, live=(held, weights), attention=backend)
    rates = {"scale": 1.0, "learning_rate": 1.0, "weight_decay": 0.0}
    optimiser = update.apply_gradient.trace(state, weights, **rates, mesh=mesh, adam=settings.train.adam)
    yield TracedProgram(name="optimiser", traced=optimiser, live=(held, weights))


def _sampling(
    settings: Settings, decoder: Decoder, hardware: Hardware, replica: Mesh, held: Any
) -> Iterator[TracedProgram]:
    model, dtype, mesh = decoder.architecture, hardware.dtype, hardware.sampler_mesh
    copy_layer = layout.copy_layer.trace(decoder.layers, 0, dtype, mesh)
    non_layers = layout.copy_non_layers.trace(decoder.without_layers(), dtype, mesh)
    weights = _weights(layout.SamplerWeights(non_layers.out_info, [copy_layer.out_info] * model.layers), replica)
    yield TracedProgram(name="copy a layer", traced=copy_layer, live=(held, weights.layers))
    yield TracedProgram(name="copy the tables", traced=non_layers, live=(held, weights.layers))

    rules = programs.SamplingRules(decoding=settings.sampling, vocabulary=model.vocab_size, stop_ids=(0,))
    length, replicas = settings.sampling.max_new_tokens, mesh.size // replica.size
    # Scoring has a prompt for each slot, and so the larger cache unless the slots are few.
    for work, queued, samples in (
        ("rollouts", -(-settings.train.prompts_per_step // replicas), settings.algo.group_size),
        ("scoring", hardware.slots, settings.evaluation.samples),
    ):
        shape = cache_shape(model, hardware, settings.sampling.max_prompt_tokens, queued, settings.sampling, samples)
        hardware = with_window_support(hardware, shape) if any(programs.decoding_windows(model, shape)) else hardware
        setup = replica_setup(
            hardware, cache_backend(preferred_backend("decode_attention", hardware), hardware, shape), replica
        )
        state = programs.abstract_state(model, setup)
        live, (rows, assignment) = (held, weights, state), _placed(empty_rows(shape, length), replica)
        decode = programs.decode.trace(weights, *state, rows, assignment, 0, length, rules, setup)
        yield TracedProgram(
            name=f"decode {work}", traced=decode, live=live, attention=preferred_backend("decode_attention", hardware)
        )
    reach = np.zeros(queue_sizes(hardware, shape, settings.sampling).prefill_tokens, np.int32)
    stream = (
        np.zeros((len(reach), model.width), np.float32),
        np.int32(0),
        jax.eval_shape(lambda positions: rotation_at(positions, model), reach),
        Stream(reach, reach, reach),
        np.zeros((setup.new_prompts, shape.prompt_length), np.int32),
        np.zeros(setup.new_prompts, np.int32),
    )
    prefill = programs.prefill_layer.trace(weights.layers[0], state.caches[0], *_placed(stream, replica), model, setup)
    yield TracedProgram(name="prefill", traced=prefill, live=live)


def _weights(tree: Any, mesh: Mesh, dtype: str | None = None) -> Any:
    def place(leaf: Any, sharding: NamedSharding) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, jnp.dtype(dtype or leaf.dtype), sharding=sharding)

    return jax.tree.map(place, tree, weight_shardings(tree, mesh))


def _placed(tree: Any, mesh: Mesh) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(mesh, spec())), tree)
