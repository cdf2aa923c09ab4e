import jax
import jax.numpy as jnp
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn


@pytest.fixture
def cudnn_traceable(monkeypatch):
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91000)


@pytest.fixture
def cudnn_stand_in(monkeypatch, cudnn_traceable):
    """cuDNN needs a GPU. JAX's own reference for it gets the same arguments, once the real call has accepted them."""
    real, reference = cudnn.dot_product_attention, jax.nn.dot_product_attention

    def in_bfloat16(function, arrays, options):
        return jax.eval_shape(lambda: function(*(x.astype(jnp.bfloat16) for x in arrays), **options))

    def of_lanes(*arrays, **options):
        if options.get("implementation") == "cudnn":
            in_bfloat16(reference, arrays, options)
        return reference(*arrays, **options | {"implementation": "xla"})

    def of_cache(*arrays, **options):
        shapes = in_bfloat16(real, arrays, options)
        found = reference(
            *(x.swapaxes(1, 2).astype(jnp.float32) for x in arrays),
            scale=options["scale"],
            query_seq_lengths=options["q_seqlen"],
            key_value_seq_lengths=options["kv_seqlen"],
            return_residual=True,
        )
        assert [x.swapaxes(1, 2).shape for x in found] == [x.shape for x in shapes]
        return [x.swapaxes(1, 2).astype(like.dtype) for x, like in zip(found, shapes, strict=True)]

    monkeypatch.setattr(jax.nn, "dot_product_attention", of_lanes)
    monkeypatch.setattr(cudnn, "dot_product_attention", of_cache)
