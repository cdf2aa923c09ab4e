"""transformers on the work of check_device.py's decoding and update, on one device, beside what ours found there."""

import torch
from device_work import SAMPLES, Findings
from torch_meters import ON_GPU, PLATFORM, now, peak_device_bytes
from transformers import AutoModelForCausalLM

# Its logits take 2 MB a token, for policy and reference together.
MICRO_BATCH_TOKENS = 8192
DEVICE = "cuda" if ON_GPU else "cpu"


@torch.inference_mode()
def generate(found: Findings, model: torch.nn.Module) -> None:
    size = found.size
    prompts = torch.tensor(size.prompts(size.step_rows), device=DEVICE).repeat_interleave(SAMPLES, dim=0)
    for tokens in (2, size.decoded_tokens):
        started = now()
        sampling = {"do_sample": True, "top_k": 0, "min_new_tokens": tokens, "max_new_tokens": tokens}
        model.generate(prompts, attention_mask=torch.ones_like(prompts), **sampling)
    rate = size.step_rows * size.decoded_tokens / (now() - started)
    ours = found.of("decoding").get(f"{size.step_rows} rows")
    found.add(generate={"tokens_a_second": rate, "ours_as_fast": ours and ours["tokens_a_second"] / rate})


def train(found: Findings, reference: torch.nn.Module) -> None:
    """Float32 masters under autocast, fused AdamW, and micro-batches of like lengths."""
    policy = AutoModelForCausalLM.from_pretrained(found.folder / "model", dtype="float32").to(DEVICE)
    optimiser, first = torch.optim.AdamW(policy.parameters(), 1e-6, fused=True), found.size.prompt_tokens
    waiting = sorted((torch.tensor(prompt + rest) for prompt, rest in found.size.examples()), key=len, reverse=True)
    batches = []
    while waiting:
        count = max(1, MICRO_BATCH_TOKENS // len(waiting[0]))
        batches.append(torch.nn.utils.rnn.pad_sequence(waiting[:count], batch_first=True, padding_value=-1).to(DEVICE))
        waiting = waiting[count:]

    def log_probs(model: torch.nn.Module, ids: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16):
            logits = model(ids[:, :-1].clamp(min=0), use_cache=False, logits_to_keep=ids.shape[1] - first).logits
            targets = ids[:, first:].flatten()
            return -torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets, ignore_index=-1, reduction="none")

    for some in (batches[:1], batches):
        started = now()
        for ids in some:
            with torch.no_grad():
                to_reference = log_probs(reference, ids)
            own = log_probs(policy, ids)
            (0.01 * ((to_reference - own).expm1() + own) - own).sum().backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
    seconds, ours = now() - started, found.of("update").get("steady")
    ratio = ours and seconds / ours["seconds"]
    found.add(training={"seconds": seconds, "peak_bytes": peak_device_bytes(), "ours_as_fast": ratio})


if __name__ == "__main__":
    findings = Findings()
    findings.add(platform=PLATFORM)
    base = AutoModelForCausalLM.from_pretrained(findings.folder / "model", dtype="bfloat16").to(DEVICE)
    for work in (generate, train):
        with findings.trying(work.__name__):
            work(findings, base)
