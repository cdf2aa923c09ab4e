"""Models by hub id, from a stand-in for the hub's client."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file

from grpo_jax import InputError
from grpo_jax.models.source import ModelFiles
from tests import runs
from tests.checkpoints import CONFIGS, random_tensors, write_checkpoint

QWEN, NAME = CONFIGS["qwen2-tied"], "someone/tiny"


@dataclass
class Hub:
    folder: Path
    commits: list = field(default_factory=list)

    def push(self, config=QWEN):
        commit = f"{len(self.commits):040x}"
        write_checkpoint(self.folder / "commits" / commit, config, random_tensors(config, seed=len(self.commits)))
        self.commits.append(commit)
        return commit

    def snapshot_download(self, name, *, revision, allow_patterns, tqdm_class):
        assert name == NAME
        commit = revision or self.commits[-1]
        cached = self.folder / "cache" / commit
        cached.mkdir(parents=True, exist_ok=True)
        for pattern in (tqdm_class or huggingface_hub.utils.tqdm)(allow_patterns, desc="Fetching", disable=False):
            for file in (self.folder / "commits" / commit).glob(pattern):
                shutil.copy2(file, cached)
        return str(cached)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    stand_in = Hub(tmp_path / "hub")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", stand_in.snapshot_download)
    return stand_in


def test_the_weights_are_of_the_configs_commit_and_only_their_download_has_a_bar(hub, capsys):
    first, source = hub.push(), ModelFiles(NAME)
    assert source.architecture.tied_head
    assert not any(hub.folder.glob("cache/*/*.safetensors"))
    assert not capsys.readouterr().err
    hub.push()
    assert source.weight_files[0].parent.name == first
    assert "Fetching" in capsys.readouterr().err
    assert ModelFiles(NAME, source.revisions).weight_files == source.weight_files
    assert not capsys.readouterr().err


def test_a_quantised_model_is_refused_before_it_is_downloaded(hub, monkeypatch):
    hub.push(QWEN | {"quantization_config": {"bits": 4}})
    header = SimpleNamespace(tensors={"model.layers.0.mlp.up_proj.weight": SimpleNamespace(dtype="U8")})
    headers = SimpleNamespace(files_metadata={"model.safetensors": header})
    monkeypatch.setattr(huggingface_hub, "get_safetensors_metadata", lambda name, revision: headers)
    with pytest.raises(InputError, match="Quantised"):
        _ = ModelFiles(NAME).architecture
    assert not any(hub.folder.glob("cache/*/*.safetensors"))


def test_a_run_resumes_and_exports_on_the_revision_that_it_began_with(hub, audited, command, tmp_path):
    first, settings = hub.push(), [f"model.path={NAME}", "lora.rank=4", "lora.alpha=8"]
    audited(*settings, "train.steps=1")
    hub.push()
    shutil.rmtree(hub.folder / "cache")
    audited(*settings)
    assert [row["step"] for row in runs.rows(tmp_path / "run")] == [1, 2]

    for out, adapter in (("merged", "false"), ("adapter", "true")):
        command("export", f"run_dir={tmp_path / 'run'}", f"out={tmp_path / out}", f"adapter={adapter}")
    frozen = "model.embed_tokens.weight"
    np.testing.assert_equal(load_file(tmp_path / "merged/model.safetensors")[frozen], random_tensors(QWEN)[frozen])
    assert json.loads((tmp_path / "adapter/adapter_config.json").read_text())["revision"] == first
    assert ModelFiles(tmp_path / "adapter").revisions == {NAME: first}
