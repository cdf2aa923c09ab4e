"""The C++ kernels against the plain formulas, at sizes that end inside a vector, a panel and a page."""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from grpo_jax.kernels.cpu import library
from grpo_jax.kernels.cpu.calls import PagedKeyValues, matrix_product, paged_attention, stream_attention
from grpo_jax.kernels.interface import PAGE
from grpo_jax.kernels.products import product
from grpo_jax.models.stream import build_stream
from tests.checkpoints import random_ids

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64") or os.environ.get(library.SWITCH) == "0",
    reason="there are no CPU kernels here",
)
SIZES = st.integers(1, 70)


@pytest.fixture(scope="module", params=["float32", "bfloat16"])
def dtype(request):
    assert library.has_kernels(request.param)
    return jnp.dtype(request.param)


def normal(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


@given(SIZES, SIZES, SIZES, st.sampled_from(["ik,jk->ij", "ik,kj->ij", "ki,kj->ij", "ki,jk->ij"]), st.booleans())
@example(300, 100, 2001, "ik,jk->ij", True)
@example(300, 100, 2001, "ki,kj->ij", False)
def test_a_product_is_that_of_the_rounded_operands(dtype, i, j, k, subscripts, rounded):
    sizes = {"i": i, "j": j, "k": k}
    left = normal(0, *map(sizes.get, subscripts[:2]))
    right = normal(1, *map(sizes.get, subscripts[3:5]), dtype=dtype if rounded else np.float32)
    expected = np.einsum(subscripts, *(x.astype(dtype).astype(float) for x in (left, right)), optimize=True)
    np.testing.assert_allclose(matrix_product(subscripts, left, right, dtype), expected, atol=1e-6 * k, rtol=1e-5)


def test_threads_and_other_rows_change_no_bit_of_a_product(dtype):
    left, right = normal(0, 200, 300), normal(1, 500, 300)
    multiply = jax.jit(lambda rows: matrix_product("ik,jk->ij", rows, right, dtype))
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda rows: np.asarray(multiply(rows)), np.split(left, 40)))
    np.testing.assert_array_equal(np.concatenate(parts), multiply(left))


@pytest.mark.parametrize("window", [37, 1000])
@pytest.mark.parametrize(("tokens", "heads", "kv_heads", "dim"), [(384, 6, 2, 64), (349, 7, 1, 8), (345, 2, 2, 80)])
def test_stream_attention_and_its_gradient_are_masked_softmax_attention(dtype, tokens, heads, kv_heads, dim, window):
    sequences = [random_ids(70) + random_ids(length, seed=length) for length in (3, 100, 150)] + [random_ids(20, 1)]
    (_, positions, reach), index = build_stream(sorted(sequences), tokens)[0], np.arange(tokens)
    mask = (index <= index[:, None]) & (index[:, None] < reach) & (positions[:, None] - positions < window)

    def plain(*arrays):
        return jax.nn.dot_product_attention(*(x.astype(jnp.float32) for x in arrays), mask=mask[None], scale=1.0)

    queries, cotangent = normal(0, tokens, heads, dim) * 2 * dim**-0.5, normal(3, tokens, heads, dim)
    keys, values = (normal(seed, tokens, kv_heads, dim, dtype=dtype) for seed in (1, 2))

    def with_gradients(attend, *arrays):
        output, pull_back = jax.vjp(attend, *arrays)
        return [x.astype(jnp.float32) for x in (output, *pull_back(cotangent))]

    # As arguments: XLA takes a minute to work attention out over constants.
    backends = (lambda *qkv: stream_attention(*qkv, np.stack([reach, positions, positions + window])), plain)
    results = jax.jit(lambda *qkv: [with_gradients(backend, *qkv) for backend in backends])(queries, keys, values)
    for found, expected in zip(*jax.device_get(results), strict=True):
        np.testing.assert_allclose(found, expected, atol=(1e-5 if dtype == "float32" else 2e-2) * abs(expected).max())


@pytest.mark.parametrize(("group", "dim"), [(3, 64), (7, 8), (1, 136)])
def test_paged_attention_is_one_softmax_over_the_live_tokens_of_both_caches(dtype, group, dim):
    seen = [([1, 1, 0, 0], [1, 64, 130, 0], [0, 70, 65, 0]), ([2, 0, 1, 1], [65, 192, 1, 0], [0, 3, 0, 0])]
    queries, shape = normal(0, 4, 2, group, dim) * 3 * dim**-0.5, (2, 2, 3, 3 * PAGE, 2, dim)
    tokens = normal(1, *shape, dtype=dtype)
    paged = tokens.view(np.uint16 if dtype == "bfloat16" else dtype).reshape(2, 2, 3, 3, PAGE, 2, dim)
    caches = [
        PagedKeyValues(keys.transpose(0, 1, 3, 4, 2), values.swapaxes(2, 3), *np.int32(places))
        for (keys, values), places in zip(paged, seen, strict=True)
    ]
    found = np.asarray(paged_attention(queries, *caches))
    for row in range(3):
        parts = [
            cache[:, entries[row], firsts[row] : lengths[row]]
            for cache, (entries, lengths, firsts) in zip(tokens, seen, strict=True)
        ]
        keys, values = np.concatenate(parts, axis=1).astype(float)
        weights = np.exp(np.einsum("hqd,khd->hqk", queries[row], keys))
        expected = np.einsum("hqk,khd->hqd", weights / weights.sum(axis=-1, keepdims=True), values)
        np.testing.assert_allclose(found[row], expected, atol=2e-5)
    assert not found[3].any()


def test_other_types_are_refused_by_the_kernel_and_multiplied_by_xla():
    half, whole = normal(0, 3, 3, dtype=np.float16), normal(1, 3, 3)
    with pytest.raises(Exception, match="must be float32 or bfloat16"):
        matrix_product("ik,jk->ij", half, half, "float32").block_until_ready()
    for left, dtype in ((half, "float16"), (half, "float32"), (whole, "float16")):
        np.testing.assert_allclose(product("ik,jk->ij", left, half, dtype), left @ half.T, atol=1e-2)


def test_shapes_and_pages_that_do_not_fit_are_refused():
    queries, keys, values = normal(0, 1, 1, 1, 8), normal(1, 2, 1, 1, 8, PAGE), normal(2, 2, 1, 1, PAGE, 8)
    heads, reach = normal(3, 4, 3, 8), np.arange(12, dtype=np.int32).reshape(3, 4)

    def paged(entry=0, length=1, keys=keys, first=0):
        return paged_attention(queries, PagedKeyValues(keys, values, *np.int32([[entry], [length], [first]])))

    for call, message in [
        (lambda: matrix_product("ik,jk->ij", normal(0, 3, 4), normal(0, 3, 5), "float32"), "shapes do not match"),
        (lambda: paged(entry=2), "outside the cache"),
        (lambda: paged(entry=-1), "outside the cache"),
        (lambda: paged(length=PAGE + 1), "outside the cache"),
        (lambda: paged(first=-1), "outside the cache"),
        (lambda: paged(keys=values), "shapes do not match"),
        (lambda: paged(keys=keys.astype(np.float16)), "must all be float32"),
        (lambda: stream_attention(heads, heads[:, :2], heads[:, :2], reach), "shapes do not match"),
        (lambda: stream_attention(heads, heads, heads, reach[:, :2]), "shapes do not match"),
        (lambda: stream_attention(heads, *[heads.astype(np.float16)] * 2, reach), "must both be float32"),
    ]:
        with pytest.raises(Exception, match=message):
            call().block_until_ready()
    assert not matrix_product("ik,jk->ij", normal(0, 2, 0), normal(0, 3, 0), "float32").any()


OUT_OF_MEMORY = """
import resource, jax, numpy as np, psutil
from grpo_jax.kernels.products import product
# Each thread packs a panel of many lines, where the operands have one.
left, right = jax.numpy.ones((1, 2**24)), jax.numpy.ones((1, 2**24))
multiply = jax.jit(lambda a, b: product("ik,jk->ij", a, b, "float32")).lower(left, right).compile()
product("ik,jk->ij", left[:, :8], right[:, :8], "float32").block_until_ready()
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28, -1))
try:
    multiply(left, right).block_until_ready()
except Exception as error:
    print(error)
print(product("ik,jk->ij", left[:, :8], right[:, :8], "float32"))
"""


@pytest.mark.slow
def test_a_failed_allocation_is_an_error_and_the_process_goes_on():
    done = subprocess.run([sys.executable, "-c", OUT_OF_MEMORY], capture_output=True, text=True, check=True)
    assert "RESOURCE_EXHAUSTED" in done.stdout and "[[8.]]" in done.stdout


@pytest.mark.parametrize("damage", [lambda content: content[:10], lambda content: bytes(len(content))])
def test_a_damaged_library_is_built_again_and_says_so(damage, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(library, "BUILT", tmp_path)
    monkeypatch.setattr(library, "_run", lambda command: Path(command[-1]).write_bytes(b"the compiler's output"))
    built = library._built(["c++"], "")
    assert library._built(["c++"], "") == built and capsys.readouterr().err.count("Building the CPU kernels") == 1
    built.write_bytes(damage(built.read_bytes()))
    assert library._built(["c++"], "").read_bytes() == b"the compiler's output"


@pytest.mark.parametrize(("compiler", "cause"), [("no-such-compiler", "no-such-compiler"), ("c++ -mno-avx2", "AVX2")])
def test_a_machine_that_cannot_build_them_is_told_why_and_does_without(compiler, cause, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setattr(library, "BUILT", tmp_path)
    with pytest.warns(UserWarning, match=f"will be slower: .*{cause}.*{library.SWITCH}=0"):
        assert not library._load.__wrapped__()
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_the_switch_turns_them_off_in_silence(monkeypatch, recwarn):
    monkeypatch.setenv(library.SWITCH, "0")
    assert not library._load.__wrapped__()
    assert not recwarn


@pytest.mark.slow
def test_the_kernels_are_right_with_avx2_alone():
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "float32 or bfloat16"]
    done = subprocess.run(command, env=os.environ | {"CXX": "c++ -mno-avx512f"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
