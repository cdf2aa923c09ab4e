"""Programs for accelerators that are not here. The TPU compiler itself is too large for these tests."""

import json
from dataclasses import replace

import pytest

from grpo_jax.cli.fit import count_dynamic_loops, gathered_shapes, sorts_rows_of
from grpo_jax.cli.step_programs import step_programs
from grpo_jax.models.lora import LoraConfig
from grpo_jax.models.source import ModelFiles
from grpo_jax.runtime.compile_only import abstract_hardware, abstract_mesh
from grpo_jax.runtime.hardware import HardwareConfig
from grpo_jax.runtime.machines import parse_machine
from grpo_jax.study.settings import Settings
from grpo_jax.training.memory import size_update
from grpo_jax.training.settings import SamplingConfig
from tests.checkpoints import CONFIGS

QWEN_7B = {
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "vocab_size": 152064,
}


@pytest.fixture
def seven_billion(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS["qwen2-untied"] | QWEN_7B))
    return tmp_path


@pytest.mark.parametrize(("name", "platform", "tensor"), [("h100-8", "cuda", 1), ("v6e-8", "tpu", 2)])
def test_every_program_of_a_7b_step_lowers(name, platform, tensor, seven_billion):
    machine, plain = parse_machine(name), {"attention": "blockwise", "decode_attention": "plain"}
    config = HardwareConfig(tensor=tensor, **plain if platform == "cuda" else {})
    settings, model = (
        Settings(sampling=SamplingConfig(max_new_tokens=1024, top_p=0.9)),
        ModelFiles(seven_billion).architecture,
    )
    hardware = size_update(abstract_hardware(config, machine), config, model, settings.lora, settings.longest)
    texts = {
        program.name: program.traced.lower(lowering_platforms=(platform,)).as_text()
        for program in step_programs(settings, model, hardware, abstract_mesh((1, 1, tensor), machine))
    }
    assert {"prefill", "decode rollouts", "reference", "gradient", "optimiser"} <= set(texts)
    for name, kernel in (("gradient", "splash"), ("decode rollouts", "paged")):
        assert ("tpu_custom_call" in texts[name] and kernel in texts[name]) == (platform == "tpu")
    assert not any(operation in texts["decode rollouts"] for operation in ("stablehlo.sort", "top_k"))
    assert "reduce_scatter" in texts["gradient"]
    assert not any("@grpo_jax_" in text for text in texts.values())


def test_a_gpu_gets_an_estimate_that_is_called_one(command, refusal, seven_billion, monkeypatch):
    monkeypatch.setattr("grpo_jax.runtime.compile_only.find_spec", lambda _: None)
    arguments = ["+exp=oracle_math", f"model.path={seven_billion}"]
    assert "It should fit: an estimated" in command("fit", *arguments, "hardware=h100-8")
    assert "It does not fit: an estimated" in refusal("fit", *arguments, "hardware=h100")
    assert "It should fit" in command("fit", *arguments, "hardware=h100", "lora.rank=16")
    assert "hardware.tensor=4 hardware.fsdp=2" in refusal("fit", *arguments, "hardware=h100-8", "hardware.tensor=8")
    assert "is not installed" in refusal("fit", *arguments, "hardware=h100-8", "dump=programs")
    assert "Name a machine" in refusal("fit", *arguments)
    assert "is not known" in refusal("fit", *arguments, "hardware.machine=v5e-7")


def test_a_preset_is_refused_on_another_machine(refusal, small_run):
    assert "hardware.machine is h100-8, but JAX sees" in refusal("train", "hardware=h100-8", *small_run)


def test_less_memory_gives_smaller_micro_batches_and_then_remat(seven_billion):
    config, model = HardwareConfig(), ModelFiles(seven_billion).architecture
    hardware = abstract_hardware(config, parse_machine("h100-8"))
    large, small, least = (
        size_update(replace(hardware, memory_bytes=gib * 2**30), config, model, LoraConfig(), 2048)
        for gib in (80, 45, 32)
    )
    assert large.micro_batch_tokens > small.micro_batch_tokens >= 2048
    assert (large.remat, small.remat, least.remat) == (False, False, True)


def test_gathers_are_found_in_a_programs_text():
    text = (
        "%a = f32[8,64]{1,0} all-gather(%x)\n ROOT %b = (bf16[2,4], bf16[4,4]) all-gather-start(%y)\n%c = f32[9] add()"
    )
    assert gathered_shapes(text) == {(8, 64), (2, 4), (4, 4)}


def test_open_loops_and_sorts_are_found_in_a_programs_text():
    text = (
        '%a = (s32[]) while(%x), backend_config={"known_trip_count":{"n":"8"}}\n%b = (s32[]) while(%y)\n'
        '%c = (f32[4,90], s32[4,90]) sort(%z)\n%d = (f32[4,500]) custom-call(%z), custom_call_target="cub_sort_keys"\n'
        '%e = f32[4,900] custom-call(%z), custom_call_target="__cublas$gemm"'
    )
    assert count_dynamic_loops(text) == 1
    assert sorts_rows_of(text, 500) and not sorts_rows_of(text, 900)
