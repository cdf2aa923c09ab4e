"""TRL's GRPOTrainer on the workload. Options: dtype, micro_batch (sequences), gradient_checkpointing."""

import tempfile
import time
from typing import Any

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer
from workload import read_workload, varying_reward, write_steps

work = read_workload()
steps: list[dict[str, float]] = []


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class Timer(TrainerCallback):
    def on_step_begin(self, *_: Any, **__: Any) -> None:
        steps.append({"step_seconds": -now()})

    def on_step_end(self, *_: Any, **__: Any) -> None:
        steps[-1]["step_seconds"] += now()


class TimedTrainer(GRPOTrainer):
    def _generate(self, *args: Any, **kwargs: Any) -> Any:
        started = now()
        generated = super()._generate(*args, **kwargs)
        steps[-1]["sample_seconds"] = now() - started
        return generated


def reward(completions: list[list[dict[str, str]]], completion_ids: list[list[int]], **_: Any) -> list[float]:
    steps[-1]["completion_tokens"] = sum(map(len, completion_ids))
    return varying_reward([completion[0]["content"] for completion in completions])


sequences = len(work.questions) * work.samples
micro_batch = work.options.get("micro_batch", 4)
has_bfloat16 = torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()
with tempfile.TemporaryDirectory() as output_dir:
    config = GRPOConfig(
        output_dir=output_dir,
        max_steps=work.steps,
        num_generations=work.samples,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=sequences // micro_batch,
        max_completion_length=work.max_new_tokens,
        beta=work.kl_coef,
        learning_rate=work.learning_rate,
        loss_type="grpo",
        model_init_kwargs={"dtype": "float32"},
        bf16=work.options.get("dtype", "bfloat16" if has_bfloat16 else "float32") == "bfloat16",
        gradient_checkpointing=work.options.get("gradient_checkpointing", False),
        use_cpu=not torch.cuda.is_available(),
        optim="adamw_torch_fused",
        save_strategy="no",
        report_to="none",
    )
    prompts = [{"prompt": [{"role": "user", "content": question}]} for question in work.questions]
    dataset = Dataset.from_list(prompts * work.steps)
    config.shuffle_dataset = False
    TimedTrainer(work.model, reward_funcs=reward, args=config, train_dataset=dataset, callbacks=[Timer()]).train()
write_steps(steps)
