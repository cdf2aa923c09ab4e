"""Our side of check_device.py, a process for each part: python device_stages.py PART SIZE FINDINGS.json"""

import hashlib
import json
import shutil
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import jax
import numpy as np
import random_model
from arithmetic import Rollout, decoding_bytes
from device_work import SAMPLES, Findings, Size
from jax_meters import peak_device_bytes
from limits import memory_rates, product_rates
from workload import varying_reward

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig
from grpo_jax.grading.grader import Grader
from grpo_jax.grading.rewards import RewardConfig, load_rewards
from grpo_jax.grading.verifier import Verifier
from grpo_jax.kernels.backends import PLAIN
from grpo_jax.kernels.choice import preferred_backend
from grpo_jax.models.lora import LoraConfig
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.models.weights import load_decoder
from grpo_jax.runtime.hardware import Hardware, HardwareConfig, find_hardware, make_hardware
from grpo_jax.runtime.process import prepare_process
from grpo_jax.sampling.queue import Request
from grpo_jax.sampling.rollouts import RolloutGenerator
from grpo_jax.sampling.sampler import Sampler
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.training.advantages import group_advantages
from grpo_jax.training.checkpoints import CheckpointConfig, Checkpoints, TrainingProgress
from grpo_jax.training.grpo import GRPO, AlgoConfig
from grpo_jax.training.learner import Batch, Learner, TrainConfig
from grpo_jax.training.losses import LossConfig
from grpo_jax.training.packing import TokenizedExample
from grpo_jax.training.rewarding import reward_groups
from grpo_jax.training.starting import start_learner

# By type: the most that a log-prob may differ on average, and a gradient as a share of its norm.
TOLERANCES = {"float32": (1e-4, 1e-3), "bfloat16": (0.05, 0.1)}


def settings(**changes: Any) -> HardwareConfig:
    """A CPU rehearses with a GPU's plain backends."""
    on_cpu = {"emulate": "gpu", "dtype": "bfloat16", "micro_batch_tokens": 512}
    return HardwareConfig(**(on_cpu if jax.default_backend() == "cpu" else {}) | changes)


def write_model(size: Size, folder: Path) -> ModelFiles:
    if not folder.exists():
        described, partial = folder.with_suffix(".config"), folder.with_suffix(".partial")
        described.mkdir(exist_ok=True)
        (described / "config.json").write_text(json.dumps(size.config))
        shutil.rmtree(partial, ignore_errors=True)
        random_model.main(ModelFiles(described), partial)
        partial.rename(folder)
    return ModelFiles(folder)


def model(found: Findings) -> ModelFiles:
    return write_model(found.size, found.folder / "model")


def limits(found: Findings) -> None:
    hardware = find_hardware(settings())
    names = ("jax", "flax", "optax", "orbax", "torch", "transformers", "libtpu", "nvidia-cudnn")
    versions = {one.name: one.version for one in distributions() if one.name.startswith(names)}
    found.add(hardware=str(hardware), gib=hardware.memory_bytes / 2**30, versions=versions)
    found.add(teraflops=max(product_rates(hardware.dtype, hardware.on_cpu)) / 1e12)
    found.add(gigabytes_a_second=max(memory_rates(hardware.on_cpu)) / 1e9)


def parity(found: Findings) -> None:
    """On two layers and a small vocabulary, so that the CPU is soon done."""
    size = replace(found.size, layers=2, vocabulary=min(found.size.vocabulary, 4096))
    source, new_tokens = write_model(size, found.folder / "small"), min(size.max_new_tokens, 96)
    prompts = [prompt[: size.prompt_tokens - 3 * index] for index, prompt in enumerate(size.prompts(3 * SAMPLES))]
    requests = [Request(prompt=prompt, rng_seed=(index,)) for index, prompt in enumerate(prompts)]

    def sample(hardware: Hardware) -> tuple[list[TokenizedExample], np.ndarray]:
        sampler = Sampler(hardware=hardware, vocabulary=size.vocabulary, stop_ids=tuple(range(0, size.vocabulary, 64)))
        decoder = load_decoder(source, hardware.mesh, hardware.dtype)
        groups = sampler.generate(decoder, requests, SamplingParams(max_new_tokens=new_tokens, top_p=0.9), samples=4)
        examples = [
            TokenizedExample(ids, one.token_ids) for ids, group in zip(prompts, groups, strict=True) for one in group
        ]
        return examples, np.concatenate([one.log_probs for group in groups for one in group])

    def learner_on(hardware: Hardware, config: HardwareConfig) -> Learner:
        return _start(source, hardware, config, size.prompt_tokens + new_tokens)[0]

    def differentiate(learner: Learner) -> tuple[np.ndarray, np.ndarray]:
        gradient = learner.gradient(_batch(expected), LossConfig(kl_coef=0.0), 1.0)
        flat = np.concatenate([np.asarray(leaf).ravel() for leaf in jax.tree.leaves(gradient.value)])
        return np.concatenate(gradient.log_probs), flat

    cpu = make_hardware(HardwareConfig(dtype="float32"), jax.devices("cpu")[:1], 2**35)
    expected, on_cpu = sample(cpu)[0], learner_on(cpu, HardwareConfig())
    log_probs, gradient = differentiate(on_cpu)
    default = find_hardware(settings())
    backends = {
        "float32": {"dtype": "float32", **PLAIN},
        "plain": PLAIN,
        "kernels": {key: preferred_backend(key, default) for key in PLAIN},
    }
    for name, changes in backends.items():
        config = settings(**changes, micro_batch_tokens=1024)
        hardware = find_hardware(config)
        (log_prob_limit, gradient_limit), figures = TOLERANCES[hardware.dtype], dict[str, Any](changes)
        with found.trying(f"{name} decoding"):
            examples, sampled = sample(hardware)
            scored = np.concatenate(on_cpu.log_probs(on_cpu.decoder, examples, 1.0))
            figures["same_completions"] = float(np.mean([a == b for a, b in zip(examples, expected, strict=True)]))
            figures["sampled_log_prob_gap"] = gap = float(np.abs(sampled - scored).mean())
            found.expect(gap < log_prob_limit, f"{name}: the sampler's log-probs differ from the CPU's")
            found.expect(hardware.dtype != "float32" or figures["same_completions"] > 0.8, f"{name}: other tokens")
        with found.trying(f"{name} update"):
            own_log_probs, own_gradient = differentiate(learner_on(hardware, config))
            figures["log_prob_gap"] = gap = float(np.abs(own_log_probs - log_probs).mean())
            figures["gradient_gap"] = off = float(np.linalg.norm(own_gradient - gradient) / np.linalg.norm(gradient))
            found.expect(gap < log_prob_limit and off < gradient_limit, f"{name}: the update differs from the CPU's")
        found.add(**{name: figures})


def decoding(found: Findings) -> None:
    """On one device, with the prefill and the copy of the weights counted in."""
    size, source = found.size, model(found)
    hardware = find_hardware(settings(devices=1))
    decoder, rules = (
        load_decoder(source, hardware.mesh, hardware.dtype),
        SamplingParams(max_new_tokens=size.decoded_tokens),
    )
    bandwidth = found.of("limits").get("gigabytes_a_second") or max(memory_rates(hardware.on_cpu)) / 1e9
    for rows in size.rows:
        with found.trying(f"{rows} rows"):
            roomy = replace(hardware, slots=rows, cache_bytes=hardware.memory_bytes // 2)
            sampler, seconds = Sampler(hardware=roomy, vocabulary=size.vocabulary, stop_ids=()), []
            requests = [Request(prompt=prompt, rng_seed=(index,)) for index, prompt in enumerate(size.prompts(rows))]
            for _ in range(3):
                started = time.perf_counter()
                sampler.generate(decoder, requests, rules, SAMPLES)
                seconds.append(time.perf_counter() - started)
            rollout = Rollout(
                prompt_lengths=[size.prompt_tokens] * len(requests),
                samples=SAMPLES,
                completion_tokens=rows * size.decoded_tokens,
                longest_completion=size.decoded_tokens,
            )
            least = decoding_bytes(source.architecture, rollout, hardware.dtype) / (bandwidth * 1e9)
            figures = {
                "first_seconds": seconds[0],
                "milliseconds_a_step": 1000 * min(seconds) / size.decoded_tokens,
                "tokens_a_second": rollout.completion_tokens / min(seconds),
                "bandwidth_share": least / min(seconds),
            }
            found.add(**{f"{rows} rows": figures})


def update(found: Findings) -> None:
    """The reference's pass, the gradient and AdamW."""
    size, source, config = found.size, model(found), settings()
    hardware = find_hardware(config)
    reference = load_decoder(source, hardware.mesh, hardware.dtype)
    learner, progress = _start(source, hardware, config, 2 * size.max_new_tokens)
    batch = _batch([TokenizedExample(*pair) for pair in size.examples()])
    for name in ("first", "steady"):
        started = time.perf_counter()
        scored = replace(batch, reference_log_probs=learner.log_probs(reference, batch.examples, 1.0))
        learner.apply(learner.gradient(scored, LossConfig(), 1.0))
        found.add(**{name: {"seconds": time.perf_counter() - started, **learner.meter.read()}})
    found.add(micro_batch_tokens=progress.micro_batch_tokens, peak_bytes=peak_device_bytes())


def steps(found: Findings) -> None:
    """Saves after the second step. As `resume`, it goes on from there."""
    size, source, config = found.size, model(found), settings()
    hardware, tokenizer = find_hardware(config, found.folder / "arm"), Tokenizer(source)
    # Random weights never choose to stop, so many ids end a completion.
    stop_ids = tuple(range(0, size.vocabulary, 2 * size.max_new_tokens // 5))
    sampler = Sampler(hardware=hardware, vocabulary=size.vocabulary, stop_ids=stop_ids)
    questions = ["".join(chr(ord("a") + token % 26) for token in ids) for ids in size.prompts(3 * size.step_rows)]
    with Grader() as grader, closing(Checkpoints(found.folder / "arm", CheckpointConfig())) as checkpoints:
        algo, sampling = AlgoConfig(group_size=SAMPLES), SamplingParams(max_new_tokens=size.max_new_tokens)
        verifier = Verifier(built_in=grader, prompt_config=PromptConfig(instruction=""))
        generator = RolloutGenerator(tokenizer=tokenizer, sampler=sampler, verifier=verifier)
        algorithm = GRPO(
            sample=partial(generator.generate, params=sampling, samples=SAMPLES),
            reward=partial(
                reward_groups, rewards=load_rewards(RewardConfig(), varying_reward), reply_start="", steps=3
            ),
            advantage=partial(group_advantages, kind=algo.advantage),
            loss=algo.objective,
            config=algo,
            sampling=sampling,
            reference=load_decoder(source, hardware.mesh, hardware.dtype),
            problems=[Problem(id=str(index), question=text, answer="0") for index, text in enumerate(questions)],
            prompts_per_step=size.step_rows // SAMPLES,
            seed=0,
        )
        learner, progress = _start(source, hardware, config, 2 * size.max_new_tokens, checkpoints)
        for step in range(progress.step + 1, 4):
            result = algorithm.step(learner, step, progress.cursor)
            progress = replace(progress, step=step, cursor=progress.cursor + result.drawn)
            weights = hashlib.sha256(np.asarray(learner.decoder.layers.self_attn.k_proj.weight[...])).hexdigest()[:16]
            found.add(**{f"{found.part} {step}": result.metrics | learner.meter.read() | {"weights": weights}})
            found.expect(result.metrics["logprob_gap"] < TOLERANCES[hardware.dtype][0], "sampler and trainer differ")
            if step == 2:
                checkpoints.save(learner.state, progress)
    found.add(peak_bytes=peak_device_bytes())
    if found.part == "resume":
        first, again = (found.of("steps")[f"{part} 3"] for part in ("steps", "resume"))
        found.add(bit_exact=first["weights"] == again["weights"])
        found.expect("resume 2" not in found.of("steps"), "it began again, and did not resume")
        found.expect(np.isclose(first["kl"], again["kl"], rtol=0.5), "the resumed step is unlike the undisturbed one")


def _start(
    source: ModelFiles,
    hardware: Hardware,
    config: HardwareConfig,
    longest: int,
    checkpoints: Checkpoints | None = None,
) -> tuple[Learner, TrainingProgress]:
    return start_learner(
        source,
        checkpoints,
        hardware=hardware,
        hardware_config=config,
        train=TrainConfig(),
        lora=LoraConfig(),
        frozen=None,
        longest=longest,
        vocabulary=source.architecture.vocab_size,
        total_updates=3,
        seed=0,
    )


def _batch(examples: list[TokenizedExample]) -> Batch:
    count = len(examples)
    return Batch(examples=examples, weights=np.full(count, 1 / count), advantages=np.linspace(-1, 1, count))


if __name__ == "__main__":
    prepare_process()
    findings, parts = Findings(), (model, limits, parity, decoding, update, steps)
    ({part.__name__: part for part in parts} | {"resume": steps})[findings.part](findings)
