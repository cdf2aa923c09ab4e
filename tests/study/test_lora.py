import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests import runs

LORA = ["lora.rank=4", "lora.alpha=8"]


def test_adapters_learn_over_a_base_that_is_also_the_reference(audited, tmp_path):
    audited(*LORA, "reward.function=tests.rewards:letters", "train.steps=20", "algo.group_size=8")
    rows = runs.rows(tmp_path / "run")
    assert rows[0]["kl"] < 1e-9 < 0.01 < rows[-1]["kl"]
    assert np.mean([row["reward"] for row in rows[-5:]]) > np.mean([row["reward"] for row in rows[:5]]) + 0.3
    assert max(row["logprob_gap"] for row in rows) < 1e-5


def test_a_lora_run_resumes_to_the_same_numbers_and_keeps_its_rank(audited, refused, tmp_path):
    audited(*LORA)
    audited(*LORA, "train.steps=4")
    audited(*LORA, "train.steps=4", f"run_dir={tmp_path / 'whole'}")
    assert runs.rows(tmp_path / "run") == runs.rows(tmp_path / "whole")
    assert "lora was" in refused("train.steps=4")


def test_the_merged_export_is_the_base_plus_the_peft_adapter(audited, command, small_run, tiny_model, tmp_path):
    audited(*LORA, "study.algorithms=[sft]", "sft.targets=answers")
    for out, adapter in (("merged", "false"), ("adapter", "true")):
        command("export", f"run_dir={tmp_path / 'run'}", f"out={tmp_path / out}", f"adapter={adapter}")
    base, merged = (load_file(folder / "model.safetensors") for folder in (tiny_model, tmp_path / "merged"))
    halves = load_file(tmp_path / "adapter" / "adapter_model.safetensors")
    config = json.loads((tmp_path / "adapter" / "adapter_config.json").read_text())
    for name, weight in base.items():
        change, prefix = 0, f"base_model.model.{name.removesuffix('.weight')}"
        if name.endswith("proj.weight"):
            up, down = halves[f"{prefix}.lora_B.weight"], halves[f"{prefix}.lora_A.weight"]
            change = config["lora_alpha"] / config["r"] * up @ down
            assert np.abs(change).max() > 1e-3
        np.testing.assert_allclose(merged[name], weight + change, atol=1e-6)

    command("evaluate", *small_run, f"model.path={tmp_path / 'merged'}", f"run_dir={tmp_path / 'scored'}")
    trained = runs.rows(tmp_path / "run", "predictions", "sft-standard")
    exported = runs.rows(tmp_path / "scored", "predictions", "base")
    assert [row["response"] for row in exported] == [row["response"] for row in trained]


@pytest.mark.parametrize("argument", ["lora.rank=0", "lora.alpha=2"])
def test_bad_settings_are_refused(argument, refused):
    assert argument.partition("=")[0] in refused(argument)
