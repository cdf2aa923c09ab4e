"""Checks a kernel against the plain backend for agreement and speed, on random inputs of the run's own shapes."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from grpo_jax.kernels.interface import (
    Cache,
    CacheBackend,
    CacheShape,
    DecodeStep,
    Heads,
    HeadShape,
    KeyValues,
    SlotAssignment,
    StreamAttention,
)

# Two right bfloat16 backends differ by about 0.005.
TOLERANCE = 0.02
TIMINGS = 5
MOST_DECODING_STEPS = 1024
# Real models' scores lie far from 0, where a kernel that rounds them goes wrong.
SCORE_OFFSET = 96.0

Workload = Callable[[], Any]


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """The outcome of a trial. `fault` says why the kernel cannot be used; `speed` is relative to the plain backend."""

    fault: str | None = None
    speed: float = 0.0


def compare(kernel: Workload, plain: Workload) -> TrialResult:
    try:
        expected, found = jax.device_get((plain(), kernel()))
        pairs = zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True)
        error = np.max([np.linalg.norm(one - other) / np.linalg.norm(other) for one, other in pairs])
        if not error <= TOLERANCE:
            return TrialResult(fault=f"its results differ from the plain backend's by {error:.1%}")
        plain_seconds, kernel_seconds = np.min([(_seconds(plain), _seconds(kernel)) for _ in range(TIMINGS)], axis=0)
    except Exception as error:  # Whatever a compiler, a driver or a changed JAX raises.
        return TrialResult(fault=next(filter(None, str(error).splitlines()), type(error).__name__)[:300])
    return TrialResult(speed=float(plain_seconds / kernel_seconds))


def stream_workload(
    attention: StreamAttention, heads: HeadShape, lanes: int, lane: int, device: jax.Device
) -> Workload:
    """Builds a forward and backward pass to try.

    Each lane holds a prompt with three completions, another with one, and some padding.
    """
    ends = np.array([1, 5, 8, 11, 15]) * lane // 16 + 1
    of_lane = np.arange(1, lane + 1)
    of_lane[: ends[-1]] = np.repeat([ends[3], *ends[1:]], np.diff(ends, prepend=0))
    reach = (of_lane + lane * np.arange(lanes)[:, None]).astype(np.int32).ravel()

    @jax.jit
    def run(queries: Heads, keys: KeyValues, values: KeyValues, reach: Array) -> list[Array]:
        output, pull_back = jax.vjp(lambda q, k, v: attention(q, k, v, reach), queries, keys, values)
        return [x.astype(jnp.float32) for x in (output, *pull_back(jnp.roll(queries, 1, axis=0)))]

    return _on(device, run, *_tokens(heads, lanes * lane, offset=0.0), reach)


def cache_workload(backend: CacheBackend, heads: HeadShape, device: jax.Device) -> Workload:
    """Builds a decoding loop to try, which returns each row's last output.

    Prompts have many lengths, and rows end one after another.
    """
    shape, random = backend.shape, np.random.default_rng(0)
    steps = min(shape.own_length, MOST_DECODING_STEPS)
    assignment = _random_assignment(shape, random)
    assigned = assignment.row[assignment.prompt, assignment.sample] == assignment.slot
    lengths = (random.integers(1, steps + 1, shape.slots) * assigned).astype(np.int32)
    tokens = shape.prompt_length + shape.prompts + shape.slots + steps

    @jax.jit
    def run(queries: Heads, keys: KeyValues, values: KeyValues, assignment: SlotAssignment, lengths: Array) -> Heads:
        entries = jnp.arange(shape.prompts)
        cache = tuple(jnp.zeros(x.shape, x.dtype) for x in backend.abstract(heads.kv_heads, heads.dim))
        cache = backend.store_prompts(cache, keys, values, entries[:, None] + jnp.arange(shape.prompt_length), entries)

        def decode(index: Array, state: tuple[Heads, Cache]) -> tuple[Heads, Cache]:
            step = backend.plan(DecodeStep(assignment, jnp.clip(lengths - 1, 0, index), index < lengths))
            q, k, v = (x[tokens - 1 - index - assignment.slot] for x in (queries, keys, values))
            output, cache = backend.attend(q, k, v, state[1], step)
            return jnp.where(step.live[:, None, None], output, state[0]), cache

        start = jnp.zeros_like(queries[: shape.slots]), backend.begin(cache, assignment, lengths > 0)
        return jax.lax.fori_loop(0, steps, decode, start)[0]

    return _on(device, run, *_tokens(heads, tokens, offset=SCORE_OFFSET), assignment, lengths)


def _random_assignment(shape: CacheShape, random: np.random.Generator) -> SlotAssignment:
    slots = np.arange(shape.slots)
    row = np.arange(shape.prompts * shape.samples).reshape(shape.prompts, -1) % shape.slots
    lengths = random.integers(1, shape.prompt_length + 1, shape.prompts)
    arrays = (slots, slots // shape.samples % shape.prompts, slots % shape.samples, row, lengths)
    return SlotAssignment._make(array.astype(np.int32) for array in arrays)


def _tokens(heads: HeadShape, count: int, offset: float) -> tuple[np.ndarray, ...]:
    """Draws queries, keys and values. Scaled, the queries are exact in the compute type, however they are rounded."""
    random, dtype = np.random.default_rng(1), jnp.dtype(heads.dtype)
    queries, keys, values = (
        random.standard_normal((count, size, heads.dim), np.float32)
        for size in (heads.heads, heads.kv_heads, heads.kv_heads)
    )
    queries *= 2 * heads.dim**-0.5
    if offset:
        queries[..., 0], keys[..., 0] = 1, offset
    return queries.astype(dtype).astype(np.float32) * heads.dim**0.5, keys.astype(dtype), values.astype(dtype)


def _on(device: jax.Device, program: Callable[..., Any], *arguments: Any) -> Workload:
    placed = jax.device_put(arguments, device)
    return lambda: program(*placed)


def _seconds(work: Workload) -> float:
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started
