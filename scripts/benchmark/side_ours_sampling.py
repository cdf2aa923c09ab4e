"""Sampling alone, through the public API, which has no options."""

import time

from jax_meters import CompileClock, peak_device_bytes
from workload import count_tokens, read_workload, write_result

from grpo_jax import load_policy

work, clock = read_workload(), CompileClock()
policy = load_policy(work.model, work.dtype)
steps = []
for seed in range(work.untimed_steps + work.steps):
    started = time.perf_counter()
    groups = policy.generate(work.prompt_ids, max_new_tokens=work.max_new_tokens, samples=work.samples, seed=seed)
    seconds = time.perf_counter() - started
    tokens = count_tokens([len(completion.token_ids) for group in groups for completion in group])
    steps.append({"step_seconds": seconds, "sample_seconds": seconds} | clock.within(seconds, seconds) | tokens)
write_result(steps, {}, peak_device_bytes())
