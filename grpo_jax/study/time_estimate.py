"""Estimates how long a step and a scored response take: from an earlier run, or else as a range from FLOPs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median_low

from grpo_jax.runs.records import Manifest
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.study.settings import Settings
from grpo_jax.training.meter import hardware_flops

# The least and the most of the devices' peak speed that a pass over known tokens reaches, and that decoding does.
CPU_SHARES = {"pass": (0.3, 0.7), "decode": (0.15, 0.6)}
ACCELERATOR_SHARES = {"pass": (0.2, 0.4), "decode": (0.02, 0.1)}
SHORTEST_REPLY_SHARE = 0.25


@dataclass(frozen=True)
class SecondsRange:
    low: float = 0.0
    high: float = 0.0

    def __add__(self, other: "SecondsRange") -> "SecondsRange":
        return SecondsRange(self.low + other.low, self.high + other.high)

    def __mul__(self, times: float) -> "SecondsRange":
        return SecondsRange(self.low * times, self.high * times)

    @property
    def middle(self) -> float:
        return (self.low * self.high) ** 0.5


@dataclass(frozen=True, kw_only=True)
class TimeEstimate:
    """The seconds of a step, by algorithm, and of a scored response.

    `overhead` is a trained arm's time for loading, compiling and saving.
    """

    steps: Mapping[str, SecondsRange]
    response: SecondsRange
    overhead: SecondsRange = SecondsRange()
    timed_in: Path | None = None

    def arm(self, algorithm: str, steps: int, responses: int) -> SecondsRange:
        return self.steps[algorithm] * steps + self.overhead + self.response * responses


def estimate_from_flops(settings: Settings, hardware: Hardware, parameters: int, prompt_tokens: float) -> TimeEstimate:
    """Estimates from arithmetic: a token costs 2 FLOPs a parameter in a forward pass, and 6 with its gradient."""
    shares, longest = CPU_SHARES if hardware.on_cpu else ACCELERATOR_SHARES, settings.sampling.max_new_tokens
    token = 2 * parameters / hardware_flops(hardware)

    def cost(kind: str, prompts: float, replies: float) -> SecondsRange:
        least, most = shares[kind]
        fewest, all_tokens = (
            prompts * prompt_tokens + replies * longest * share for share in (SHORTEST_REPLY_SHARE, 1)
        )
        return SecondsRange(fewest * token / most, all_tokens * token / least)

    algo, prompts, samples = settings.algo, settings.train.prompts_per_step, settings.evaluation.samples
    gradient = 2 if settings.lora.rank else 3
    rollout = cost("pass", 1, 0) + cost("decode", 0, algo.group_size)
    update = cost("pass", 1, algo.group_size) * (gradient * algo.passes + bool(algo.kl_coef))
    return TimeEstimate(
        steps={"grpo": (rollout + update) * prompts, "sft": cost("pass", 1, 1) * gradient * prompts},
        response=cost("pass", 1 / samples, 0) + cost("decode", 0, 1),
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
        steps={**estimate.steps, **{algorithm: _exactly(times) for algorithm, times in steps.items()}},
        response=_exactly(responses or sampled) if responses or sampled else estimate.response,
        overhead=_exactly(overheads or [0.0]),
        timed_in=run_dir.path,
    )


def _step_scale(run: Manifest, settings: Settings, algorithm: str) -> float:
    now = settings.train.prompts_per_step * (settings.algo.group_size if algorithm == "grpo" else 1)
    return now / _sequences(run.config, algorithm)


def _sequences(config: Mapping[str, Mapping[str, int]], algorithm: str) -> int:
    return config["train"]["prompts_per_step"] * (config["algo"]["group_size"] if algorithm == "grpo" else 1)


def _exactly(times: Sequence[float]) -> SecondsRange:
    return SecondsRange(median_low(times), median_low(times))
