"""Estimates how long a step and a scoring take: from an earlier run, or else from the work and the chips' speed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median_low

import jax.numpy as jnp

from grpo_jax.models.architecture import Architecture
from grpo_jax.runs.records import Manifest
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.runtime.machines import memory_bandwidth
from grpo_jax.runtime.sharding import TENSOR
from grpo_jax.study.settings import Settings
from grpo_jax.training.meter import hardware_flops


@dataclass(frozen=True, kw_only=True)
class Efficiency:
    """What a kind of device is taken to reach: shares of its peak FLOP/s and of its bandwidth, and two fixed times.

    `layer_seconds` go on launching one layer's small kernels in a decoding step, and `start_seconds` on loading,
    compiling and saving in a job that trains.
    """

    flops: float
    bandwidth: float
    layer_seconds: float
    start_seconds: float


CPU = Efficiency(flops=0.6, bandwidth=1.0, layer_seconds=2e-4, start_seconds=30)
ACCELERATOR = Efficiency(flops=0.35, bandwidth=0.6, layer_seconds=7e-5, start_seconds=300)
# For a device whose bandwidth is not listed: its FLOP/s for each byte a second.
FLOPS_A_BYTE = {"cpu": 5, "other": 300}
# The optimiser reads and writes this much for each trained parameter.
UPDATE_BYTES = 48


@dataclass(frozen=True, kw_only=True)
class TimeEstimate:
    """The seconds of a step, by algorithm, and of a scored response.

    `overhead` is a trained arm's time for loading, compiling and saving.
    """

    steps: Mapping[str, float]
    response: float
    overhead: float
    timed_in: Path | None = None

    def arm(self, algorithm: str, steps: int, responses: int) -> float:
        return self.steps[algorithm] * steps + self.overhead + self.response * responses


def assumed_reply_tokens(settings: Settings) -> int:
    return min(
        settings.plan.reply_tokens or -(-settings.sampling.max_new_tokens // 2), settings.sampling.max_new_tokens
    )


def estimate_from_work(
    settings: Settings, hardware: Hardware, model: Architecture, prompt_tokens: float, test_problems: int
) -> TimeEstimate:
    """Estimates from arithmetic. docs/statistics.md has the formulas.

    A token costs 2 FLOPs a parameter in a forward pass. A decoding step also reads all the weights, however few its
    rows, and goes on until the longest reply ends: more devices do not shorten that.
    """
    rates, devices = (CPU, 1) if hardware.on_cpu else (ACCELERATOR, hardware.mesh.size)
    peak, size = hardware_flops(hardware) / hardware.mesh.size, jnp.dtype(hardware.dtype).itemsize
    listed = memory_bandwidth(hardware.device_kind) or peak / FLOPS_A_BYTE["cpu" if hardware.on_cpu else "other"]
    bandwidth, tensor = rates.bandwidth * listed, min(devices, hardware.sampler_mesh.shape[TENSOR])
    reply, longest = assumed_reply_tokens(settings), settings.sampling.max_new_tokens
    token = 2 * model.matrix_parameters / (rates.flops * peak * devices)
    cache_read = 2 * model.layers * model.kv_heads * model.head_dim * size * reply / 2 / (bandwidth * devices)
    decoding_step = model.matrix_parameters * size / (bandwidth * tensor) + model.layers * rates.layer_seconds

    def sampling(prompts: int, samples: int) -> float:
        waves = max(1.0, prompts * samples / (hardware.slots * devices / tensor))
        tokens = prompts * (prompt_tokens * token + samples * reply * (token + cache_read))
        return tokens + (longest + (waves - 1) * reply) * decoding_step

    def passes(prompts: int, samples: int) -> float:
        return prompts * (prompt_tokens + samples * reply) * token

    algo, prompts, samples = settings.algo, settings.train.prompts_per_step, settings.evaluation.samples
    gradient = 2 if settings.lora.rank else 3
    optimiser = 0 if settings.lora.rank else UPDATE_BYTES * model.matrix_parameters / (bandwidth * devices)
    update = passes(prompts, algo.group_size) * (gradient * algo.passes + bool(algo.kl_coef))
    return TimeEstimate(
        steps={
            "grpo": sampling(prompts, algo.group_size) + update + optimiser * algo.updates_per_step,
            "sft": passes(prompts, 1) * gradient + optimiser,
        },
        response=sampling(test_problems, samples) / (test_problems * samples),
        overhead=rates.start_seconds,
    )


def estimate_from_run(estimate: TimeEstimate, settings: Settings, run_dir: RunDir) -> TimeEstimate:
    """Replaces the figures of an estimate with those that a run folder has timed for this model.

    Each figure is the lower median over arms, since the first arm also pays for compilation.
    """
    run = run_dir.read_manifest()
    if run.model != settings.model.path:
        return estimate
    steps: dict[str, list[float]] = {}
    responses, overheads, sampled = [], [], []
    folders = {run_dir.arm(entry.name, seed): entry for entry in run.arms for seed in entry.seeds}
    for folder, entry in folders.items():
        rows = [row for row in folder.read_log() if "step_seconds" in row]
        seconds = [row["step_seconds"] for row in rows]
        usual = fmean(seconds[1:] or seconds or [0.0])
        if rows and entry.algorithm:
            algorithm = "grpo" if entry.algorithm == "grpo" or "sample_seconds" in rows[0] else "sft"
            steps.setdefault(algorithm, []).append(usual * _step_scale(run, settings, algorithm))
        sampled += [row["sample_seconds"] / _sequences(run.config, "grpo") for row in rows if "sample_seconds" in row]
        if timing := folder.read_timing():
            responses.append(timing.scoring_seconds / timing.responses)
            overheads += [max(0.0, timing.seconds - timing.scoring_seconds - usual * len(rows))] * bool(rows)
    if not (steps or responses):
        return estimate
    return replace(
        estimate,
        steps={**estimate.steps, **{algorithm: median_low(times) for algorithm, times in steps.items()}},
        response=median_low(responses or sampled) if responses or sampled else estimate.response,
        overhead=median_low(overheads or [0.0]),
        timed_in=run_dir.path,
    )


def _step_scale(run: Manifest, settings: Settings, algorithm: str) -> float:
    now = settings.train.prompts_per_step * (settings.algo.group_size if algorithm == "grpo" else 1)
    return now / _sequences(run.config, algorithm)


def _sequences(config: Mapping[str, Mapping[str, int]], algorithm: str) -> int:
    return config["train"]["prompts_per_step"] * (config["algo"]["group_size"] if algorithm == "grpo" else 1)
