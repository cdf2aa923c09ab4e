"""Every backend of the cache against one softmax over a row's prompt and its own tokens."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from grpo_jax.kernels.backends import cache_backend
from grpo_jax.kernels.choice import choose_cache
from grpo_jax.kernels.interface import CacheShape, DecodeStep, HeadShape, SlotAssignment
from tests import tiny

SHAPE = CacheShape(slots=4, prompts=3, samples=2, prompt_length=128, own_length=64)
# The first prompt's last page fills up after two tokens, the second has no such page, and the third is not in use.
LENGTHS, PROMPT_OF = [62, 128, 5], [1, 0, 0, 1]
ASSIGNMENT = SlotAssignment(*map(np.int32, (range(4), PROMPT_OF, [1, 0, 1, 0], [[1, 2], [3, 0], [0, 0]], LENGTHS)))
STEPS, LIVE = 3, np.array([True, True, True, False])


@pytest.mark.parametrize(
    ("name", "emulate", "window"),
    [
        *(
            (*backend, window)
            for backend in [("plain", None), ("plain", "gpu"), ("cudnn", "gpu")]
            for window in (None, 2, 70)
        ),
        ("paged", "tpu", None),
    ],
    ids=str,
)
def test_a_row_sees_its_prompt_and_its_own_tokens(name, emulate, window, cudnn_stand_in):
    backend, random = (
        cache_backend(name, tiny.hardware(emulate=emulate, dtype="bfloat16"), SHAPE),
        np.random.default_rng(0),
    )
    prompts, own = (random.normal(size=(2, *size, 2, 16)).astype(jnp.bfloat16) for size in ((200,), (STEPS, 4)))
    queries = random.normal(size=(STEPS, 4, 6, 16)).astype(jnp.bfloat16).astype(np.float32)
    # Scores near 100, whose log-sum-exp bfloat16 would round to halves.
    queries[..., 0], prompts[0, ..., 0], own[0, ..., 0] = 4, 100, 101
    places = np.arange(128) + np.array([[7], [40], [0]])

    @jax.jit
    def decode(prompts, own, queries, assignment):
        def one(cache, index):
            step = backend.plan(DecodeStep(assignment, index * LIVE, jnp.asarray(LIVE), window=window))
            return backend.attend(queries[index], *own[:, index], cache, step)[::-1]

        cache = tuple(jnp.zeros(x.shape, x.dtype) for x in backend.abstract(2, 16))
        cache = backend.store_prompts(cache, *prompts, places, jnp.array([0, 1, 3]))
        return jax.lax.scan(one, backend.begin(cache, assignment, LIVE), jnp.arange(STEPS))[1]

    found = np.asarray(decode(prompts, own, queries, ASSIGNMENT))
    assert np.isfinite(found).all()
    for step, row in np.ndindex(STEPS, 3):
        prompt = prompts[:, places[PROMPT_OF[row], : LENGTHS[PROMPT_OF[row]]]]
        seen = np.concatenate([prompt, own[:, : step + 1, row]], axis=1)[:, -(window or 0) :]
        keys, values = seen.astype(float).repeat(3, axis=2)
        weights = np.exp(np.einsum("hd,khd->hk", queries[step, row] / 4, keys))
        expected = np.einsum("hk,khd->hd", weights / weights.sum(axis=1, keepdims=True), values)
        np.testing.assert_allclose(found[step, row], expected, atol=8e-3)


@pytest.mark.parametrize("named", [None, "paged"])
def test_a_kernel_with_no_windows_gives_way_only_where_there_are_some(named):
    hardware = tiny.hardware(emulate="tpu", dtype="bfloat16", decode_attention=named)
    heads = HeadShape(heads=2, kv_heads=2, dim=16, dtype="bfloat16")
    chosen = [type(choose_cache(hardware, heads, SHAPE, windows=windows)).__name__ for windows in (False, True)]
    assert chosen == ["PagedCache", "DenseCache"]
