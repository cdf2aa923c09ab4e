"""TRL's GRPOTrainer. Options: micro_batch (sequences), dtype, gradient_checkpointing."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from datasets import Dataset
from torch_meters import ON_GPU, PLATFORM, now, peak_device_bytes
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer
from workload import Step, count_tokens, read_workload, settle_options, varying_reward, write_result

# The first step is thrown away: it has this many tokens of each prompt, and as many new ones.
WARM_UP_TOKENS = 2
# SmolLM2-135M keeps about 3.6 MB a token in float32, so a CPU's micro-batch stays near 11 GB.
MOST_SEQUENCES, MOST_TOKENS = (64, 8192) if ON_GPU else (8, 3072)

work = read_workload()
steps: list[Step] = []


@contextmanager
def timing(phase: str) -> Iterator[None]:
    started = now()
    yield
    steps[-1][phase] += now() - started


class Timer(TrainerCallback):
    def on_step_begin(self, *_: Any, **__: Any) -> None:
        steps.append(defaultdict(float, step_seconds=-now()))

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        step = steps[-1]
        step["gradient_seconds"] = step["step_seconds"] + now() - step["sample_seconds"] - step["reference_seconds"]
        step["optimiser_seconds"] = -now()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        steps[-1]["optimiser_seconds"] += now()
        steps[-1]["step_seconds"] += now()


class TimedTrainer(GRPOTrainer):
    def _tokenize_prompts(self, prompts: list) -> tuple:
        ids, *rest = super()._tokenize_prompts(prompts)
        assert list(map(len, ids[:: work.samples])) == list(map(len, work.prompt_ids)), "TRL has other prompts."
        return [prompt[-WARM_UP_TOKENS:] for prompt in ids] if len(steps) == 1 else ids, *rest

    def _generate(self, *args: Any, **kwargs: Any) -> Any:
        new_tokens = WARM_UP_TOKENS if len(steps) == 1 else work.max_new_tokens
        self.generation_config.max_new_tokens = self.generation_kwargs["max_new_tokens"] = new_tokens
        with timing("sample_seconds"):
            return super()._generate(*args, **kwargs)

    def _get_per_token_logps_and_entropies(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        with timing("reference_seconds") if model is self.ref_model else nullcontext():
            return super()._get_per_token_logps_and_entropies(model, *args, **kwargs)


def reward(completions: list[list[dict[str, str]]], completion_ids: list[list[int]], **_: Any) -> list[float]:
    steps[-1] |= count_tokens([len(ids) for ids in completion_ids])
    return varying_reward([completion[0]["content"] for completion in completions])


fitting = max(1, min(MOST_SEQUENCES, MOST_TOKENS // (work.longest_prompt + work.max_new_tokens)))
settings = settle_options(
    work,
    PLATFORM,
    micro_batch=max(size for size in range(1, fitting + 1) if work.sequences % size == 0),
    dtype=work.dtype,
    gradient_checkpointing=False,
)
if work.sequences % settings["micro_batch"]:
    raise SystemExit(f"micro_batch must divide the step's {work.sequences} sequences.")
with tempfile.TemporaryDirectory() as output_dir:
    config = GRPOConfig(
        output_dir=output_dir,
        max_steps=1 + work.steps,
        num_generations=work.samples,
        per_device_train_batch_size=settings["micro_batch"],
        gradient_accumulation_steps=work.sequences // settings["micro_batch"],
        max_completion_length=work.max_new_tokens,
        beta=work.kl_coef,
        learning_rate=work.learning_rate,
        loss_type="grpo",
        model_init_kwargs={"dtype": "float32"},
        bf16=settings["dtype"] == "bfloat16",
        gradient_checkpointing=settings["gradient_checkpointing"],
        use_cpu=not ON_GPU,
        optim="adamw_torch_fused",
        shuffle_dataset=False,
        save_strategy="no",
        report_to="none",
    )
    prompts = [{"prompt": [{"role": "user", "content": question}]} for question in work.questions]
    dataset = Dataset.from_list(prompts * config.max_steps)
    TimedTrainer(work.model, reward_funcs=reward, args=config, train_dataset=dataset, callbacks=[Timer()]).train()
write_result(steps[1:], settings, peak_device_bytes())
