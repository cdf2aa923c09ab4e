import jax
import jax.numpy as jnp
import numpy as np
import pytest

from grpo_jax.models.decoder import cast
from grpo_jax.training.offsets import with_offsets, without_offsets
from tests import tiny

SEED = np.uint32(7)


def base_of(folder, on_grid=True, **settings):
    decoder = tiny.decoder(folder, **settings)
    decoder.norm.weight[...] = decoder.norm.weight[...].at[:5].set(jnp.array([0.0, -0.0, 1.0, -2.0, 0.25]))
    return cast(cast(decoder, "bfloat16"), "float32") if on_grid else decoder


def started(folder, on_grid=True, seed=SEED, **settings):
    return with_offsets(base_of(folder, on_grid, **settings), seed, tiny.hardware(**settings).mesh)


def flat(tree):
    return np.concatenate([np.asarray(leaf, np.float32).ravel() for leaf in jax.tree.leaves(tree)])


@pytest.mark.parametrize("on_grid", [True, False])
def test_the_first_policy_is_the_base_to_the_bit_and_the_offsets_come_off_again(on_grid, tiny_model):
    base, masters = base_of(tiny_model, on_grid), started(tiny_model, on_grid)
    assert flat(cast(masters, "bfloat16")).tobytes() == flat(cast(base, "bfloat16")).tobytes()
    assert np.mean(flat(masters) != flat(base)) > 0.99
    moved = jax.tree.map(lambda master: master + 1e-5, masters)
    np.testing.assert_allclose(
        flat(without_offsets(moved, base, cast(base, "bfloat16"), SEED)) - flat(base), 1e-5, atol=2e-7
    )


def test_a_step_far_below_the_grid_moves_the_policy_by_that_much_on_average(tiny_model):
    base, step = flat(base_of(tiny_model)), np.float32(2e-5)
    for masters, share in ((base, 0.0), (flat(started(tiny_model)), 1.0)):
        moved = (masters + step).astype(jnp.bfloat16).astype(np.float32) - base
        assert moved[(abs(base) > 0.02) & (abs(base) < 0.5)].mean() / step == pytest.approx(share, abs=0.1)


def test_offsets_depend_on_the_seed_and_not_on_the_devices_or_the_release(tiny_model):
    masters = started(tiny_model)
    tiny.assert_trees_close(started(tiny_model, devices=4, tensor=2), masters, 0)
    assert np.mean(flat(started(tiny_model, seed=np.uint32(8))) != flat(masters)) > 0.99
    assert np.asarray(masters.norm.weight[...])[2:5].view(np.uint32).tolist() == [1065352300, 3221219757, 1048607267]
