"""bfloat16 where it is the default, beside weights that are finer than it."""

import json
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file

from grpo_jax import Trainer
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.weights import load_decoder
from tests import runs, tiny
from tests.checkpoints import CONFIGS, random_tensors, write_checkpoint


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A float32 file whose weights lie on bfloat16's grid, on a machine that has bfloat16."""
    monkeypatch.setattr("grpo_jax.runtime.hardware._has_bfloat16", lambda _: True)
    tensors = random_tensors(CONFIGS["qwen2-tied"])
    rounded = {name: tensor.astype(jnp.bfloat16).astype(np.float32) for name, tensor in tensors.items()}
    return write_checkpoint(tmp_path / "published", tensors=rounded)


def scored_in(run_dir):
    return json.loads((runs.folder(run_dir, "base") / "result.json").read_text())["scoring"]["decoding"]["dtype"]


def test_a_float32_export_is_the_base_plus_its_training_and_is_scored_in_float32(
    command, refusal, small_run, published, tmp_path, tiny_model
):
    arguments = [*small_run, f"model.path={published}", "hardware.dtype=null"]
    command("train", *arguments, "train.learning_rate=1e-6", "train.steps=1")
    command("export", f"run_dir={tmp_path / 'run'}", f"out={tmp_path / 'fine'}", "dtype=float32")
    base, trained = (load_file(folder / "model.safetensors") for folder in (published, tmp_path / "fine"))
    assert 0.9e-6 < max(abs(trained[name] - base[name]).max() for name in base) < 1.3e-6
    printed = command("evaluate", *arguments, f"models.standard=[{tmp_path / 'fine'}]", f"run_dir={tmp_path / 'both'}")
    assert "Scoring in float32" in printed
    assert (scored_in(tmp_path / "run"), scored_in(tmp_path / "both")) == ("bfloat16", "float32")
    shutil.copy(tiny_model / "model.safetensors", published)
    assert "have changed since" in refusal("export", f"run_dir={tmp_path / 'run'}", "dtype=float32")


def test_no_rounding_takes_a_light_fine_tune_back_to_its_base(published, tmp_path):
    def kept(folder):
        """The share of the change that a model's weights hold."""
        weights = load_file(folder / "model.safetensors")
        moved = sum(((weights[name].astype(np.float32) - base[name]) * change[name]).sum() for name in base)
        return moved / sum((one**2).sum() for one in change.values())

    base, rng = load_file(published / "model.safetensors"), np.random.default_rng(0)
    change = {name: (one * rng.choice([-5e-4, 5e-4], one.shape)).astype(np.float32) for name, one in base.items()}
    tuned = write_checkpoint(tmp_path / "tuned", tensors={name: base[name] + change[name] for name in base})
    for dtype in ("bfloat16", "float32"):
        trainer = Trainer(
            tuned, [{"question": "?", "answer": "1"}], settings={"hardware.dtype": dtype, "hardware.devices": 1}
        )
        trainer.export(tmp_path / dtype, dtype="bfloat16")
        assert kept(tmp_path / dtype) == pytest.approx(1, abs=0.25)
    whole, split = (
        load_decoder(ModelFiles(tuned), tiny.hardware(**mesh).mesh, "bfloat16")
        for mesh in ({}, {"devices": 4, "tensor": 2})
    )
    tiny.assert_trees_close(whole, split, 0)
    tiny.assert_trees_close(whole, load_decoder(ModelFiles(tmp_path / "bfloat16"), tiny.hardware().mesh, "bfloat16"), 0)


def test_a_run_keeps_its_type_on_a_machine_with_another_default(command, small_run, published, tmp_path):
    command("train", *small_run, f"model.path={published}")
    assert "float32" in command("train", *small_run, f"model.path={published}", "hardware.dtype=null")
