"""The update's compiled programs. Each device scores its own row of a micro-batch, and the gradients are summed."""

import copy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Bool, Float

from grpo_jax.models.decoder import Decoder, cast
from grpo_jax.models.log_probs import Softmax, token_log_probs
from grpo_jax.models.products import large_product_options
from grpo_jax.models.sharding import DATA, weight_sharding
from grpo_jax.training.losses import Objective, Targets, policy_loss
from grpo_jax.training.packing import Inputs

Scored = Float[Array, "rows scored"]
WHOLE, BY_ROW = PartitionSpec(), PartitionSpec(DATA)


@dataclass(frozen=True, kw_only=True)
class Scorer:
    """How tokens are scored: at the sampler's temperature and over its vocabulary, for policy and reference alike."""

    mesh: Mesh
    dtype: str
    remat: bool
    temperature: float
    vocabulary: int


class Passes(NamedTuple):
    score: jax.stages.Wrapped
    add_gradient: jax.stages.Wrapped


class TrainState(NamedTuple):
    weights: Decoder
    moments: optax.OptState


class Outputs(NamedTuple):
    loss: Float[Array, ""]
    log_probs: Scored
    clipped: Bool[Array, "rows scored"]


@cache
def passes(dtype: str) -> Passes:
    """The two passes over a micro-batch, with the compiler options that suit the compute type."""
    jit = partial(jax.jit, compiler_options=large_product_options(dtype))
    return Passes(
        score=jit(_score, static_argnames="scorer"),
        add_gradient=jit(_add_gradient, static_argnames=("scorer", "objective"), donate_argnames="total"),
    )


def _score(decoder: Decoder, inputs: Inputs, scorer: Scorer) -> Scored:
    def on_device(decoder: Decoder, inputs: Inputs) -> Array:
        return _log_probs(decoder, _own_row(inputs), scorer)[None]

    sharded = jax.shard_map(on_device, mesh=scorer.mesh, in_specs=(WHOLE, BY_ROW), out_specs=BY_ROW, check_vma=False)
    return sharded(_for_compute(decoder, scorer), inputs)


def _add_gradient(
    total: Decoder,
    decoder: Decoder,
    inputs: Inputs,
    targets: Targets,
    on_policy: Bool[Array, ""],
    scorer: Scorer,
    objective: Objective,
) -> tuple[Decoder, Outputs]:
    """`on_policy` says that the weights are those that sampled, so their log-probs are also the old ones."""

    def loss(decoder: Decoder, inputs: Inputs, targets: Targets, on_policy: Array) -> tuple[Array, Outputs]:
        log_probs = _log_probs(decoder, inputs, scorer)
        old = jnp.where(on_policy, jax.lax.stop_gradient(log_probs), targets.old_log_probs)
        value, clipped = policy_loss(log_probs, targets._replace(old_log_probs=old), objective)
        return value, Outputs(value, log_probs[None], clipped[None])

    def on_device(decoder: Decoder, inputs: Inputs, targets: Targets, on_policy: Array) -> tuple[Decoder, Outputs]:
        gradient, outputs = jax.grad(loss, has_aux=True)(decoder, _own_row(inputs), _own_row(targets), on_policy)
        return jax.lax.psum(gradient, DATA), outputs._replace(loss=jax.lax.psum(outputs.loss, DATA))

    output_specs: Any = (WHOLE, BY_ROW, BY_ROW)
    gradient, outputs = jax.shard_map(
        on_device,
        mesh=scorer.mesh,
        in_specs=(WHOLE, BY_ROW, BY_ROW, WHOLE),
        out_specs=(WHOLE, Outputs(*output_specs)),
        check_vma=False,
    )(_for_compute(decoder, scorer), inputs, targets, on_policy)
    return _sharded(jax.tree.map(jnp.add, total, gradient), scorer.mesh), outputs


@partial(jax.jit, static_argnames="mesh")
def zero_gradient(decoder: Decoder, mesh: Mesh) -> Decoder:
    return _sharded(jax.tree.map(jnp.zeros_like, decoder), mesh)


@partial(jax.jit, static_argnames="mesh")
def zero_moments(decoder: Decoder, mesh: Mesh) -> optax.OptState:
    return _sharded(optax.scale_by_adam().init(decoder), mesh)


@jax.jit
def gradient_norm(gradient: Decoder) -> Float[Array, ""]:
    return optax.tree.norm(gradient)


@partial(jax.jit, static_argnames="mesh", donate_argnames="state")
def apply_gradient(
    state: TrainState, gradient: Decoder, *, scale: float, learning_rate: float, weight_decay: float, mesh: Mesh
) -> TrainState:
    """One AdamW step on `scale` times the gradient. The rates are arguments, so that all arms share one program."""
    steps, moments = optax.scale_by_adam().update(optax.tree.scale(scale, gradient), state.moments)
    weights = jax.tree.map(lambda w, step: w - learning_rate * (step + weight_decay * w), state.weights, steps)
    return _sharded(TrainState(weights, moments), mesh)


def _log_probs(decoder: Decoder, inputs: Inputs, scorer: Scorer) -> Float[Array, " scored"]:
    hidden, _ = decoder(inputs.stream, remat=scorer.remat)
    softmax = Softmax(temperature=scorer.temperature, vocabulary=scorer.vocabulary, dtype=scorer.dtype)
    return token_log_probs(hidden, decoder.head, inputs.sources, inputs.targets, softmax)


def _for_compute(decoder: Decoder, scorer: Scorer) -> Decoder:
    """The embedding stays float32: its gradient is a sum over many tokens, which bfloat16 would round away."""
    decoder = copy.copy(decoder)
    decoder.layers, decoder.norm = cast((decoder.layers, decoder.norm), scorer.dtype)
    return decoder


def _own_row(tree: Any) -> Any:
    return jax.tree.map(lambda rows: rows[0], tree)


def _sharded(tree: Any, mesh: Mesh) -> Any:
    return jax.tree.map(lambda leaf: jax.lax.with_sharding_constraint(leaf, weight_sharding(leaf.shape, mesh)), tree)
