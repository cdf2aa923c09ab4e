import json
import zlib

import numpy as np
import pytest

from tests.checkpoints import CONFIGS, random_tensors, write_checkpoint


@pytest.fixture(scope="session")
def says_seven(tmp_path_factory):
    """Answers "7" to anything, then stops."""
    seven, config = ord("7") - ord("!"), CONFIGS["qwen2-untied"]
    tensors = {name: 0 * tensor for name, tensor in random_tensors(config).items()}
    embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
    embedding[:, 0], embedding[seven, :2], tensors["model.norm.weight"][:] = 1, (0, 1), 1
    head[seven, 0] = head[258, 1] = 10
    return write_checkpoint(tmp_path_factory.mktemp("seven"), config, tensors)


@pytest.fixture
def write_rows(tmp_path):
    def write(name, rows):
        path = tmp_path / f"{name}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write


@pytest.fixture
def own_data(write_rows):
    """The arguments for a user's files that hold these rows."""

    def arguments(train, test):
        files = [f"data.train={write_rows('train', train)}", f"data.test={write_rows('test', test)}"]
        return ["data=files", *files, "data.train_size=null", "data.test_size=null"]

    return arguments


@pytest.fixture
def encoded(monkeypatch):
    """Stands in for the encoder, and lists the texts that it was given."""
    texts_seen = []

    def embed(texts, model, on_progress):
        texts_seen.extend(texts)
        vectors = np.array([np.random.default_rng(zlib.crc32(text.encode())).normal(size=6) for text in texts])
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)

    monkeypatch.setattr("grpo_jax.models.embedder.encoder.embed", embed)
    return texts_seen


@pytest.fixture
def judge(monkeypatch):
    """Makes the judge reply with `script(system, user)`, and returns the arguments that name it."""

    def use(script):
        monkeypatch.setattr("grpo_jax.grading.judge.Judge.ask", lambda _, system, user: script(system, user))
        return ["judge.url=http://127.0.0.1/v1", "judge.model=stand-in"]

    return use
