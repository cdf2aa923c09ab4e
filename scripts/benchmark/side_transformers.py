"""Sampling alone, with transformers' `generate`. Options: batch_size (sequences), dtype."""

import torch
from torch_meters import ON_GPU, PLATFORM, now, peak_device_bytes
from transformers import AutoModelForCausalLM, GenerationConfig
from workload import count_tokens, read_workload, settle_options, write_result

work = read_workload()
# By 64 rows a CPU's products are near their best rate, and a larger batch would only add padding.
settings = settle_options(work, PLATFORM, batch_size=work.sequences if ON_GPU else 64, dtype=work.dtype)
model = AutoModelForCausalLM.from_pretrained(work.model, dtype=settings["dtype"]).to("cuda" if ON_GPU else "cpu")
# In place of the model's own, which may hold a top-k or a repetition penalty.
model.generation_config = GenerationConfig(
    do_sample=True, temperature=1.0, top_k=0, eos_token_id=work.stop_ids, pad_token_id=work.stop_ids[0]
)


@torch.inference_mode()
def completion_lengths(prompts: list[list[int]], max_new_tokens: int) -> list[int]:
    width = max(map(len, prompts))
    ids = torch.tensor([[work.stop_ids[0]] * (width - len(prompt)) + prompt for prompt in prompts])
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    rows = model.generate(ids.to(model.device), attention_mask=mask.to(model.device), max_new_tokens=max_new_tokens)
    return [
        next((place for place, token in enumerate(row, 1) if token in work.stop_ids), len(row))
        for row in rows[:, width:].tolist()
    ]


torch.manual_seed(0)
# Sorted, so that a batch has little padding.
queue = [prompt for prompt in sorted(work.prompt_ids, key=len) for _ in range(work.samples)]
batches = [queue[start : start + settings["batch_size"]] for start in range(0, len(queue), settings["batch_size"])]
completion_lengths([prompt[-2:] for prompt in batches[0]], 2)
steps = []
for _ in range(work.steps):
    started = now()
    lengths = [length for batch in batches for length in completion_lengths(batch, work.max_new_tokens)]
    seconds = now() - started
    steps.append({"step_seconds": seconds, "sample_seconds": seconds} | count_tokens(lengths))
write_result(steps, settings, peak_device_bytes())
