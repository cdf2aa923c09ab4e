"""The update's compiled programs. Each row of a micro-batch goes to its own devices, and the gradients are summed."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from grpo_jax.kernels.interface import StreamAttention
from grpo_jax.kernels.products import large_product_options
from grpo_jax.models.decoder import Decoder, Layer, cast
from grpo_jax.models.log_probs import SoftmaxSettings, token_log_probs
from grpo_jax.models.lora import Trainable, assemble
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.runtime.sharding import ROWS, TENSOR, gather_width, sharded, spec, sum_over_copies, weight_specs
from grpo_jax.training.losses import LossConfig, LossInputs, policy_loss
from grpo_jax.training.packing import ModelInputs

Scored = Float[Array, "rows scored"]
WHOLE, BY_ROW = spec(), spec("rows")


@dataclass(frozen=True, kw_only=True)
class PassSetup:
    """What a pass is compiled for. Policy and reference use the sampler's temperature and vocabulary alike."""

    mesh: Mesh
    remat: bool
    attention: StreamAttention
    softmax: SoftmaxSettings

    @classmethod
    def on(cls, hardware: Hardware, attention: StreamAttention, *, temperature: float, vocabulary: int) -> "PassSetup":
        softmax = SoftmaxSettings(temperature=temperature, vocabulary=vocabulary, dtype=hardware.dtype)
        return cls(mesh=hardware.mesh, remat=hardware.remat, attention=attention, softmax=softmax)


class CompiledPasses(NamedTuple):
    """The jitted passes over a micro-batch: one for its log-probs, and one that adds its gradient to a total."""

    score: jax.stages.Wrapped
    add_gradient: jax.stages.Wrapped


class TrainState(NamedTuple):
    weights: Trainable
    moments: optax.OptState


class PassOutputs(NamedTuple):
    """A gradient pass's loss, log-probs and clip mask. They are replicated, so that every host can read them."""

    losses: Float[Array, " rows"]
    log_probs: Scored
    clipped: Bool[Array, "rows scored"]


def passes(hardware: Hardware) -> CompiledPasses:
    """Returns the two passes, with the compiler options that suit the devices."""
    return _passes(**large_product_options(hardware))


@cache
def _passes(**options: Any) -> CompiledPasses:
    jit = partial(jax.jit, compiler_options=options)
    return CompiledPasses(
        score=jit(_score, static_argnames="setup"),
        add_gradient=jit(_add_gradient, static_argnames=("setup", "objective"), donate_argnames="total"),
    )


def _score(decoder: Decoder, inputs: ModelInputs, setup: PassSetup) -> Scored:
    layout = weight_specs(decoder, setup.mesh)

    def on_device(decoder: Decoder, inputs: ModelInputs) -> Array:
        return jax.lax.all_gather(_log_probs(decoder, layout, _own_row(inputs), setup)[0], ROWS)

    program = jax.shard_map(on_device, mesh=setup.mesh, in_specs=(layout, BY_ROW), out_specs=WHOLE, check_vma=False)
    return program(decoder, inputs)


def _add_gradient(
    total: Trainable,
    weights: Trainable,
    frozen: Decoder | None,
    inputs: ModelInputs,
    targets: LossInputs,
    on_policy: Bool[Array, ""],
    setup: PassSetup,
    objective: LossConfig,
) -> tuple[Trainable, PassOutputs]:
    """Adds a micro-batch's gradient to `total`.

    `on_policy` says that the weights are those that sampled, so their log-probs are also the old ones.
    """
    layout, frozen_layout = weight_specs((weights, frozen), setup.mesh)

    def on_device(total: Trainable, weights: Trainable, frozen: Decoder | None, row: Any, on_policy: Array) -> Any:
        inputs, targets = _own_row(row)

        def loss(rest: Trainable, layers: Layer | None) -> tuple[tuple[Array, Layer | None], PassOutputs]:
            decoder = assemble(with_layers(rest, jax.lax.stop_gradient(layers)), frozen)
            log_probs, layers = _log_probs(decoder, assemble(layout, frozen_layout), inputs, setup, layers)
            old = jnp.where(on_policy, jax.lax.stop_gradient(log_probs), targets.old_log_probs)
            value, clipped = policy_loss(log_probs, targets._replace(old_log_probs=old), objective)
            # The gradient is that of the sum over all devices, and those of the tensor axis hold the same row.
            return (value / setup.mesh.shape[TENSOR], layers), PassOutputs(value, log_probs, clipped)

        _, pull_back, outputs = jax.vjp(loss, *split_layers(weights), has_aux=True)
        rest_total, layers_total = split_layers(total)
        rest, layers_total = pull_back((jnp.float32(1), layers_total))
        rest = jax.tree.map(sum_over_copies, rest, split_layers(layout)[0])
        return with_layers(jax.tree.map(jnp.add, rest_total, rest), layers_total), jax.lax.all_gather(outputs, ROWS)

    return jax.shard_map(
        on_device,
        mesh=setup.mesh,
        in_specs=(layout, layout, frozen_layout, BY_ROW, WHOLE),
        out_specs=(layout, WHOLE),
        check_vma=False,
    )(total, weights, frozen, (inputs, targets), on_policy)


@partial(jax.jit, static_argnames="mesh")
def zero_gradient(weights: Trainable, mesh: Mesh) -> Trainable:
    return sharded(jax.tree.map(jnp.zeros_like, weights), mesh)


@partial(jax.jit, static_argnames="mesh")
def zero_moments(weights: Trainable, mesh: Mesh) -> optax.OptState:
    return sharded(optax.scale_by_adam().init(weights), mesh)


@jax.jit
def gradient_norm(gradient: Trainable) -> Float[Array, ""]:
    return optax.tree.norm(gradient)


@partial(jax.jit, static_argnames=("mesh", "adam"), donate_argnames="state")
def apply_gradient(
    state: TrainState,
    gradient: Trainable,
    *,
    scale: float,
    learning_rate: float,
    weight_decay: float,
    mesh: Mesh,
    adam: tuple[float, float, float],
) -> TrainState:
    """Takes one AdamW step on `scale` times the gradient. The rates are arguments, so that all arms share a program."""
    steps, moments = optax.scale_by_adam(*adam).update(optax.tree.scale(scale, gradient), state.moments)
    weights = jax.tree.map(lambda w, step: w - learning_rate * (step + weight_decay * w), state.weights, steps)
    return sharded(TrainState(weights, moments), mesh)


def _log_probs(
    shards: Decoder, layout: Any, inputs: ModelInputs, setup: PassSetup, stack: Layer | None = None
) -> tuple[Float[Array, " scored"], Layer | None]:
    """Computes the targets' log-probs on one device. With a `stack`, the layers' gradients go to it."""

    def prepare(stack: Layer | None, layer: Layer, index: Array) -> tuple[Layer | None, Layer]:
        if stack is not None:
            stack, layer = route_gradient(stack, layer, index, layout.layers)
        return stack, jax.tree.map(gather_width, cast(layer, setup.softmax.dtype), layout.layers)

    # The embedding stays float32: its gradient is a sum over many tokens, which bfloat16 would round away.
    decoder = jax.tree.map(gather_width, shards.without_layers(), layout.without_layers())
    decoder.layers, decoder.norm = shards.layers, cast(decoder.norm, setup.softmax.dtype)
    hidden, stack = decoder.run(inputs.stream, stack, prepare, remat=setup.remat, attention=setup.attention)
    return token_log_probs(hidden, decoder.head, inputs.sources, inputs.targets, setup.softmax), stack


def _own_row(tree: Any) -> Any:
    return jax.tree.map(lambda rows: rows[0], tree)


def route_gradient(stack: Layer, layer: Layer, index: Int[Array, ""], layout: Any) -> tuple[Layer, Layer]:
    """Accumulates a layer's gradient as the backward pass reaches it. Forwards, it is the identity.

    `layer`'s gradient is added to row `index` of `stack`'s, which starts as the running total. Autodiff alone would
    first build a second whole gradient, as large as the weights, for every micro-batch.
    """

    def backward(index: Array, cotangents: tuple[Layer, Layer]) -> tuple[Layer, None, None]:
        total, gradient = cotangents[0], jax.tree.map(sum_over_copies, cotangents[1], layout)

        def add(rows: Array, row: Array) -> Array:
            return jax.lax.dynamic_update_index_in_dim(rows, rows[index] + row, index, 0)

        return jax.tree.map(add, total, gradient), None, None

    identity = jax.custom_vjp(lambda stack, layer, _: (stack, layer))
    identity.defvjp(lambda stack, layer, index: ((stack, layer), index), backward)
    return identity(stack, layer, index)


def split_layers(trainable: Trainable) -> tuple[Trainable, Layer | None]:
    """Separates the stacked layers from the other weights. Adapters are small, so they stay together."""
    return (trainable.without_layers(), trainable.layers) if isinstance(trainable, Decoder) else (trainable, None)


def with_layers(rest: Trainable, layers: Layer | None) -> Trainable:
    if layers is None:
        return rest
    decoder: Any = jax.tree.map(lambda weight: weight, rest)
    decoder.layers = nnx.data(layers)
    return decoder
