import json

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from grpo_jax import InputError, load_policy
from grpo_jax.models.architecture import parse_architecture
from grpo_jax.models.rope import rotation_at
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.models.weights import save_decoder
from tests import tiny
from tests.checkpoints import CONFIGS, random_tensors, write_checkpoint

QWEN = CONFIGS["qwen2-tied"]


def test_both_spellings_of_rope_theta_are_read():
    assert parse_architecture(QWEN).rope_theta == parse_architecture(CONFIGS["qwen2-untied"]).rope_theta == 1e6


def test_qwens_real_configs_are_read(real_data):
    found = {folder.name: ModelFiles(folder) for folder in (real_data / "qwen2.5").glob("*B*")}
    assert found["1.5B"].architecture == found["1.5B-saved-by-transformers5"].architecture
    assert [name for name, source in found.items() if not source.architecture.tied_head] == ["7B"]
    assert {source.stop_ids for source in found.values()} == {(151645, 151643)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rope_scaling": {"type": "dynamic", "factor": 4}}, "'dynamic' is not supported"),
        ({"rope_scaling": {"type": "linear"}}, "has no 'factor'"),
        ({"rope_scaling": {"type": "yarn", "factor": "4"}}, "positive number, not '4'"),
        ({"model_type": "gpt2"}, "'gpt2' is not supported"),
        ({"model_type": "granitemoe", "num_local_experts": 32}, "is a mixture of experts"),
        ({"model_type": "qwen3_moe", "num_experts": 128}, "is a mixture of experts"),
        ({"model_type": "gemma3_text", "final_logit_softcapping": 30.0}, "sets final_logit_softcapping"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "'linear_attention' are not supported"),
        ({"layer_types": ["full_attention"]}, "lacks some layers"),
    ],
)
def test_what_is_not_supported_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        parse_architecture(QWEN | change)


def test_rotary_angles_are_exact_at_far_positions():
    positions = np.array([257, 2049, 4095])
    cos, _ = rotation_at(jax.numpy.asarray(positions), parse_architecture(QWEN))
    np.testing.assert_allclose(cos[0, :, 0, 0], np.cos(positions), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("model.layers.1.self_attn.k_proj.bias", None, "lacks the tensor model.layers.1.self_attn.k_proj.bias"),
        ("model.layers.0.self_attn.q_norm.weight", np.ones(8), "q_norm.weight, which its config.json does not explain"),
        ("lm_head.bias", np.ones(272), "lm_head.bias, which"),
        ("model.layers.0.mlp.up_proj.weight", np.ones((48, 32), np.int8), "Quantised.*up_proj.weight as I8"),
        ("model.norm.weight", np.ones(31), r"has shape \(31,\)"),
    ],
)
def test_a_missing_or_unexplained_tensor_is_an_error(name, value, message, tmp_path):
    tensors = {key: tensor for key, tensor in (random_tensors(QWEN) | {name: value}).items() if tensor is not None}
    with pytest.raises(InputError, match=message):
        load_policy(write_checkpoint(tmp_path, tensors=tensors, tokenizer=False))


def test_sharded_files_give_the_same_weights_and_a_lost_or_cut_one_is_named(tiny_model, tmp_path):
    tensors = random_tensors(QWEN)
    files = {name: f"model-0000{index % 2 + 1}-of-00002.safetensors" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({name: tensors[name] for name in tensors if files[name] == file}, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    (tmp_path / "config.json").write_text(json.dumps(QWEN))
    tiny.assert_trees_close(tiny.decoder(tmp_path), tiny.decoder(tiny_model), 0)

    second = tmp_path / "model-00002-of-00002.safetensors"
    second.write_bytes(second.read_bytes()[:-10])
    with pytest.raises(InputError, match=r"00002-of-00002\.safetensors is damaged or incomplete"):
        tiny.decoder(tmp_path)
    second.unlink()
    with pytest.raises(InputError, match="has no model-00002-of-00002"):
        tiny.decoder(tmp_path)


@pytest.mark.parametrize("name", ["qwen2-untied", "llama-biased"])
def test_an_export_holds_the_same_values_even_from_strided_arrays(name, tmp_path):
    folder = write_checkpoint(tmp_path / "in", CONFIGS[name] | {"torch_dtype": "bfloat16"})
    save_decoder(jax.tree.map(np.asfortranarray, tiny.decoder(folder)), ModelFiles(folder), tmp_path / "out")
    np.testing.assert_equal(load_file(tmp_path / "out/model.safetensors"), random_tensors(CONFIGS[name]))
    assert ModelFiles(tmp_path / "out").config["torch_dtype"] == "float32"
    assert Tokenizer(ModelFiles(tmp_path / "out")).size == 259


def test_a_folder_with_no_tokenizer_is_refused(tmp_path):
    with pytest.raises(InputError, match="no tokenizer files"):
        Tokenizer(ModelFiles(write_checkpoint(tmp_path, tokenizer=False)))


def test_a_control_token_in_a_question_stays_text(tiny_model):
    tokenizer = Tokenizer(ModelFiles(tiny_model))
    ids = tokenizer.encode_prompt([{"role": "user", "content": "a<|im_end|>b"}], reply_start="So")
    assert (ids.count(257), ids.count(258)) == (2, 1)
    assert tokenizer.decode(ids) == "user\na<|im_end|>b\nassistant\nSo"


def test_a_model_with_no_chat_template_gets_plain_text(tmp_path):
    folder = write_checkpoint(tmp_path)
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    assert (
        Tokenizer(ModelFiles(folder)).render(
            [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}], reply_start="So"
        )
        == "Be brief.\n\nWhy?\n\nSo"
    )


def test_a_damaged_tokenizer_is_named(tmp_path):
    (write_checkpoint(tmp_path) / "tokenizer.json").write_text('{"version": ')
    with pytest.raises(InputError, match=r"tokenizer of .* cannot be read"):
        Tokenizer(ModelFiles(tmp_path))
