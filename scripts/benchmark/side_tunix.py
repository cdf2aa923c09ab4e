"""Tunix's GRPOLearner with its own sampler. Options: micro_batch (prompts), dtype."""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax_meters import CompileClock, peak_device_bytes
from safetensors.numpy import save_file
from transformers import AutoConfig, AutoTokenizer
from tunix.models.qwen2.model import ModelConfig
from tunix.models.qwen2.params import create_model_from_safe_tensors
from tunix.rl.grpo.grpo_learner import GRPOConfig, GRPOLearner
from tunix.rl.rl_cluster import ClusterConfig, RLEngine, RLTrainingConfig, Role
from tunix.rl.rollout.base_rollout import RolloutConfig
from workload import Step, count_tokens, read_workload, settle_options, varying_reward, write_result

work, clock = read_workload(), CompileClock()
settings = settle_options(work, jax.default_backend(), micro_batch=1, dtype=work.dtype)
mesh = jax.sharding.Mesh(np.reshape(jax.local_devices(), (-1, 1)), ("fsdp", "tp"))
steps: list[Step] = []


def load_model(dtype: str) -> nnx.Module:
    """Tunix's Llama ignores rope_theta, so a Llama is loaded as a Qwen2 with zero biases."""
    source = AutoConfig.from_pretrained(work.model)
    biased = getattr(source, "attention_bias", False) or getattr(source, "mlp_bias", False)
    if biased or source.rope_parameters["rope_type"] != "default":
        sys.exit("Tunix's Qwen2 cannot stand in for a Llama with biases or scaled RoPE.")
    config = ModelConfig(
        num_layers=source.num_hidden_layers,
        vocab_size=source.vocab_size,
        embed_dim=source.hidden_size,
        hidden_dim=source.intermediate_size,
        num_heads=source.num_attention_heads,
        head_dim=getattr(source, "head_dim", None) or source.hidden_size // source.num_attention_heads,
        num_kv_heads=source.num_key_value_heads,
        rope_theta=source.rope_parameters["rope_theta"],
        norm_eps=source.rms_norm_eps,
        use_tied_embedding=source.tie_word_embeddings,
        dtype=jnp.dtype(settings["dtype"]),
    )
    with tempfile.TemporaryDirectory() as folder:
        for file in Path(work.model).glob("model*.safetensors"):
            Path(folder, file.name).symlink_to(file)
        if source.model_type == "llama":
            heads = {"q": config.num_heads, "k": config.num_kv_heads, "v": config.num_kv_heads}
            biases = {
                f"model.layers.{layer}.self_attn.{name}_proj.bias": np.zeros(count * config.head_dim, np.float32)
                for layer in range(config.num_layers)
                for name, count in heads.items()
            }
            save_file(biases, Path(folder, "biases.safetensors"))
        return create_model_from_safe_tensors(folder, config, mesh, jnp.dtype(dtype))


def load_tokenizer() -> Any:
    """Tunix would put a BOS token before the chat template, and it masks the pad token even inside a prompt."""
    tokenizer = AutoTokenizer.from_pretrained(work.model)
    used = set(work.stop_ids).union(*work.prompt_ids)
    tokenizer.bos_token = None
    tokenizer.pad_token = next(
        token.content for id_, token in tokenizer.added_tokens_decoder.items() if id_ not in used
    )
    return tokenizer


class TimedEngine(RLEngine):
    def generate(self, *args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter()
        output = super().generate(*args, **kwargs)
        steps[-1]["sample_seconds"] = time.perf_counter() - started
        assert list(output.prompt_lengths[:: work.samples]) == [len(ids) for ids in work.prompt_ids]
        # Tunix drops the stop token, which the other sides count.
        steps[-1] |= count_tokens([min(len(tokens) + 1, work.max_new_tokens) for tokens in output.tokens])
        print(f"Tunix's first completion: {output.text[0][:200]!r}", flush=True)
        return output

    def get_ref_per_token_logps(self, *args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter()
        log_probs = jax.block_until_ready(super().get_ref_per_token_logps(*args, **kwargs))
        steps[-1]["reference_seconds"] = time.perf_counter() - started
        return log_probs


class TimedLearner(GRPOLearner):
    """Its gradient and its optimiser are one program, so they have no times of their own."""

    def _run_global_step(self, *args: Any, **kwargs: Any) -> None:
        steps.append({})
        started = time.perf_counter()
        super()._run_global_step(*args, **kwargs)
        jax.block_until_ready(nnx.state(self.rl_engine.actor_trainer.model))
        seconds = time.perf_counter() - started
        steps[-1] |= {"step_seconds": seconds} | clock.within(seconds, steps[-1]["sample_seconds"])


def reward(prompts: list[str], completions: list[str], **_: Any) -> list[float]:
    return varying_reward(completions)


total_steps, tokenizer = work.untimed_steps + work.steps, load_tokenizer()
cluster = ClusterConfig(
    role_to_mesh=dict.fromkeys((Role.ACTOR, Role.REFERENCE, Role.ROLLOUT), mesh),
    rollout_engine="vanilla",  # vanilla_v2 needs paged attention, which its Qwen2 lacks.
    training_config=RLTrainingConfig(
        actor_optimizer=optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(work.learning_rate, weight_decay=0.0)),
        max_steps=total_steps,
        eval_every_n_steps=total_steps + 1,
        mini_batch_size=len(work.questions),
        rollout_micro_batch_size=len(work.questions),
        train_micro_batch_size=settings["micro_batch"],
        compute_logps_micro_batch_size=settings["micro_batch"],
    ),
    rollout_config=RolloutConfig(
        max_tokens_to_generate=work.max_new_tokens,
        max_prompt_length=work.longest_prompt,
        kv_cache_size=work.longest_prompt + work.max_new_tokens,
        temperature=1.0,
        eos_tokens=work.stop_ids,
    ),
)
with mesh:
    engine = TimedEngine(
        actor=load_model("float32"),
        reference=load_model(settings["dtype"]),
        tokenizer=tokenizer,
        cluster_config=cluster,
    )
    algorithm = GRPOConfig(num_generations=work.samples, beta=work.kl_coef, kl_loss_mode="low_var_kl")
    prompts = np.array([tokenizer.decode(ids) for ids in work.prompt_ids])
    TimedLearner(engine, algorithm, reward).train([{"prompts": prompts} for _ in range(total_steps)])
write_result(steps, settings, peak_device_bytes())
