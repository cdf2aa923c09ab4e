import json

import numpy as np
import pytest

from grpo_jax.errors import InputError
from grpo_jax.models.embedder.encoder import BATCH_TOKENS, _batches, embed

FILES = {
    "config.json": {"model_type": "mpnet", "hidden_act": "gelu"},
    "modules.json": [{"type": "sentence_transformers.models.Transformer"}],
    "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
}


def test_real_weights_give_the_vectors_of_sentence_transformers(golden):
    """The golden texts are out of order by length. One passes tokenizer.json's limit, and one the model's."""
    expected, progress = golden("mpnet"), []
    try:
        vectors = embed(expected["texts"], expected["model"], progress.append)
    except InputError as error:
        if "the hub did not serve it" not in str(error):
            raise
        pytest.skip(str(error))
    np.testing.assert_allclose(vectors, expected["vectors"], atol=5e-6)
    assert vectors.dtype == np.float32
    assert sum(progress) == len(vectors)


def test_every_text_is_in_one_batch_that_holds_it_and_shapes_are_few():
    lengths = np.random.default_rng(0).integers(2, 385, 2000).tolist()
    batches = list(_batches(lengths))
    assert sorted(index for _, members in batches for index in members) == list(range(2000))
    assert len({shape for shape, _ in batches}) == 8
    for (rows, tokens), members in batches:
        assert len(members) <= rows <= BATCH_TOKENS / tokens
        assert max(lengths[index] for index in members) <= tokens


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"config.json": {"model_type": "bert", "hidden_act": "gelu"}}, r"is bert .*\.npy"),
        ({"1_Pooling/config.json": {"pooling_mode_cls_token": True}}, "mean pooling"),
        ({"modules.json": [{"type": "sentence_transformers.models.Dense"}]}, "mean pooling"),
        ({"modules.json": None}, "has no modules.json"),
        ({}, "has no tokenizer.json"),
    ],
)
def test_another_kind_of_model_is_refused(changes, message, tmp_path):
    (tmp_path / "1_Pooling").mkdir()
    for name, content in (FILES | changes).items():
        if content:
            (tmp_path / name).write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        embed(["text"], str(tmp_path))


def test_a_missing_folder_or_list_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a folder"):
        embed(["text"], str(tmp_path / "absent"))
    for texts in ("text", []):
        with pytest.raises(InputError, match="list of one or more"):
            embed(texts, str(tmp_path))
