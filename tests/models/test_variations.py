"""Checkpoints as other trainers and people leave them."""

import json
import os

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import load_file, save_file

from grpo_jax import InputError
from grpo_jax.models.architecture import parse_architecture
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.models.weights import load_decoder, save_decoder
from tests import runs, tiny
from tests.checkpoints import CONFIGS, TEMPLATE, YARN, random_tensors, write_checkpoint

QWEN = CONFIGS["qwen2-tied"]
TENSORS = random_tensors(QWEN)
EMBEDDING = TENSORS["model.embed_tokens.weight"]
OWN_HEAD = TENSORS | {"lm_head.weight": EMBEDDING[::-1].copy()}
SUM = "Add 12 and 5.\n\nSo  x = 17."


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def exported(folder, out):
    save_decoder(tiny.decoder(folder), ModelFiles(folder), out)
    return ModelFiles(out)


@pytest.mark.parametrize(
    ("change", "tensors"),
    [
        ({"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 2}, TENSORS),
        ({"use_sliding_window": True, "sliding_window": None, "max_window_layers": 0}, TENSORS),
        ({"use_sliding_window": True, "sliding_window": 8192, "max_window_layers": 0}, TENSORS),
        ({"use_sliding_window": True, "max_window_layers": 0, "layer_types": ["full_attention"] * 2}, TENSORS),
        ({"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}}, TENSORS),
        ({}, TENSORS | {"v_head.summary.weight": np.ones((1, 32)), "v_head.summary.bias": np.ones(1)}),
        ({}, TENSORS | {"value_head.weight": np.ones((1, 32)), "steps": np.ones(1, int)}),
        ({}, TENSORS | {"lm_head.weight": EMBEDDING}),
        ({}, {name.replace("model.embed_tokens", "lm_head"): tensor for name, tensor in TENSORS.items()}),
    ],
)
def test_what_changes_no_output_gives_the_same_model(change, tensors, tiny_model, tmp_path):
    decoder = tiny.decoder(write_checkpoint(tmp_path, QWEN | change, tensors, tokenizer=False))
    assert decoder.architecture == parse_architecture(QWEN)
    tiny.assert_trees_close(decoder, tiny.decoder(tiny_model), 0)


def test_weights_that_are_quantised_are_refused_with_the_config(tmp_path):
    tensors = TENSORS | {"model.layers.0.mlp.up_proj.qweight": np.ones((4, 48), np.int32)}
    write_checkpoint(tmp_path, QWEN | {"quantization_config": {"bits": 4}}, tensors)
    with pytest.raises(InputError, match=r"Quantised.*qweight as I32"):
        _ = ModelFiles(tmp_path).architecture


def test_a_tied_config_with_its_own_head_is_untied_and_exported_so(tmp_path):
    config = QWEN | {"quantization_config": {"bits": 4}}
    folder = write_checkpoint(tmp_path / "in", config, OWN_HEAD | {"v_head.summary.bias": np.ones(1)})
    out = exported(folder, tmp_path / "out")
    np.testing.assert_equal(load_file(out.weight_files[0]), OWN_HEAD)
    assert out.config["tie_word_embeddings"] is False
    assert "quantization_config" not in out.config


def test_a_head_of_its_own_is_trained_resumed_and_exported(audited, command, tmp_path):
    model = write_checkpoint(tmp_path / "model", QWEN, OWN_HEAD)
    for steps in (1, 2):
        audited(f"model.path={model}", f"train.steps={steps}")
    assert [row["step"] for row in runs.rows(tmp_path / "run")] == [1, 2]
    (model / "model.safetensors").unlink()
    command("export", f"run_dir={tmp_path / 'run'}", f"out={tmp_path / 'out'}")
    head = load_file(tmp_path / "out/model.safetensors")["lm_head.weight"]
    assert 0 < np.abs(head - OWN_HEAD["lm_head.weight"]).max() < 0.05


def test_yarn_added_by_hand_to_a_newer_config_counts_and_lengthens_the_context():
    found = parse_architecture(CONFIGS["qwen2-untied"] | {"rope_scaling": YARN, "max_position_embeddings": 2048})
    assert (found.rope_theta, found.rope_scaling.factor, found.context) == (1e6, 4, 8192)


@pytest.mark.parametrize("rope", [{"rope_type": "default"}, YARN, {"rope_type": "linear", "factor": 2.0}])
def test_an_export_has_rope_in_both_spellings(rope, tmp_path):
    config = CONFIGS["qwen2-untied"] | {"rope_parameters": rope | {"rope_theta": 5e5}}
    written = exported(write_checkpoint(tmp_path / "in", config, tokenizer=False), tmp_path / "out").config
    for unread in (["rope_parameters"], ["rope_theta", "rope_scaling"]):
        read = {key: value for key, value in written.items() if key not in unread}
        assert parse_architecture(read) == parse_architecture(config)


@pytest.fixture
def labelled_llama(tmp_path):
    write_checkpoint(tmp_path, CONFIGS["llama-biased"])
    edit(tmp_path / "tokenizer_config.json", tokenizer_class="LlamaTokenizerFast")
    return tmp_path


def test_transformers_itself_reads_a_byte_level_tokenizer_that_is_labelled_llama(labelled_llama):
    """This sets its lowest version in pyproject.toml."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(labelled_llama)
    assert tokenizer.decode(tokenizer.encode(SUM, add_special_tokens=False)) == SUM


def test_a_tokenizer_that_its_label_would_spoil_is_read_as_it_is_stored(labelled_llama, tiny_model, monkeypatch):
    from transformers import AutoTokenizer, LlamaTokenizer

    expected = Tokenizer(ModelFiles(tiny_model)).encode_text(SUM)
    assert LlamaTokenizer.from_pretrained(labelled_llama).encode(SUM, add_special_tokens=False) != expected
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", LlamaTokenizer.from_pretrained)
    tokenizer = Tokenizer(ModelFiles(labelled_llama))
    assert tokenizer.encode_text(SUM) == expected
    assert tokenizer.decode(expected) == SUM


def test_a_tokenizer_that_loses_text_is_refused(tmp_path):
    path = str(write_checkpoint(tmp_path, CONFIGS["llama-biased"]) / "tokenizer.json")
    stored = tokenizers.Tokenizer.from_file(path)
    stored.normalizer = tokenizers.normalizers.Replace(" ", "")
    stored.save(path)
    with pytest.raises(InputError, match=r"turns 'Add 12 and 5\.' into 'Add12and5\.'"):
        Tokenizer(ModelFiles(tmp_path))


@pytest.mark.parametrize(
    ("template", "stop_ids"),
    [
        (TEMPLATE, (256, 258)),
        ("{% for m in messages %}<|im_start|>{{ m.content }}\n{% endfor %}", (256, 257)),
        ("{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}", (256,)),
        ("{{ raise_exception('One turn only') if messages[1] }}{{ messages[0].content }}<|im_end|>", (256,)),
        (None, (256,)),
    ],
)
def test_a_base_model_stops_where_its_template_ends_a_reply_and_so_does_its_export(template, stop_ids, tmp_path):
    folder = write_checkpoint(tmp_path / "in", QWEN | {"eos_token_id": 256})
    edit(folder / "tokenizer_config.json", eos_token="<|endoftext|>", chat_template=template)
    assert Tokenizer(ModelFiles(folder)).stop_ids == stop_ids
    assert exported(folder, tmp_path / "out").stop_ids == stop_ids


def test_an_adapter_is_one_even_beside_its_bases_config(tiny_model, tmp_path):
    prefix, up, down = "model.layers.1.mlp.up_proj", np.ones((48, 2), np.float32), np.ones((2, 32), np.float32)
    halves = {f"base_model.model.{prefix}.lora_{half}.weight": value for half, value in (("A", down), ("B", up))}
    save_file(halves, tmp_path / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "base_model_name_or_path": str(tiny_model), "r": 2, "lora_alpha": 3}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    (tmp_path / "config.json").write_text(json.dumps(QWEN))
    np.testing.assert_array_equal(tiny.decoder(tmp_path).layers.mlp.up_proj.weight[1], TENSORS[f"{prefix}.weight"] + 3)
    write_checkpoint(tmp_path)
    assert ModelFiles(tmp_path).base is None


def test_weights_that_change_under_a_process_are_refused_and_a_new_date_alone_is_not(tmp_path):
    source, mesh = ModelFiles(write_checkpoint(tmp_path)), tiny.hardware().mesh
    assert source.fingerprint
    os.utime(tmp_path / "model.safetensors", (0, 0))
    load_decoder(source, mesh, "float32")
    write_checkpoint(tmp_path, tensors=random_tensors(QWEN, seed=1))
    with pytest.raises(InputError, match="have changed since"):
        load_decoder(source, mesh, "float32")


def test_an_export_onto_a_changed_base_is_refused(audited, command, refusal, tmp_path):
    model, out = write_checkpoint(tmp_path / "model"), tmp_path / "out"
    audited(f"model.path={model}", "lora.rank=4", "lora.alpha=8")
    export = ("export", f"run_dir={tmp_path / 'run'}", f"out={out}")
    write_checkpoint(model, QWEN | {"rope_theta": 1e4})
    assert "needs the config.json" in refusal(*export)
    write_checkpoint(model, tensors=random_tensors(QWEN, seed=1))
    assert "needs the weights" in refusal(*export)
    assert not out.exists()
    assert "no longer holds the weights" in " ".join(command(*export, "adapter=true").split())


def test_the_end_of_thinking_stays_in_a_reply_even_as_a_special_token(tmp_path):
    folder = write_checkpoint(tmp_path)
    stored = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    stored.add_special_tokens(["</think>"])
    stored.save(str(folder / "tokenizer.json"))
    tokenizer = Tokenizer(ModelFiles(folder))
    assert tokenizer.decode([*tokenizer.encode_text("a"), 259, *tokenizer.encode_text("b"), 258]) == "a</think>b"
