"""Shares a machine's devices among a study's jobs: how many each one gets, and in what order they start."""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import takewhile
from statistics import fmean

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, require
from grpo_jax.models.architecture import Architecture, check_mesh
from grpo_jax.runs.plan import Job, Plan
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.runtime.storage import in_units
from grpo_jax.sources.loader import ModelLoader, is_local
from grpo_jax.study.evaluator import Evaluator
from grpo_jax.study.settings import Settings
from grpo_jax.study.time_estimate import TimeEstimate, estimate_from_run, estimate_from_work
from grpo_jax.training import capacity
from grpo_jax.training.memory import size_update

PROMPTS_MEASURED = 200
# More devices a job are taken only if the study then ends this much sooner.
WORTHWHILE = 0.9


@dataclass(frozen=True, kw_only=True)
class ScheduledJob:
    """A job with its devices and its estimated time. `number` is its only.job, and `host_bytes` its host's peak."""

    number: int
    label: str
    arm: str
    seed: int
    devices: int
    seconds: float
    host_bytes: float


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Jobs for a machine of `devices`, of which at most `at_once` run together."""

    jobs: Sequence[ScheduledJob]
    devices: int
    at_once: int
    platform: str

    def next_job(self, waiting: Sequence[ScheduledJob], running: Sequence[ScheduledJob]) -> ScheduledJob | None:
        """Returns the longest of the waiting jobs that can start now."""
        free = self.devices - sum(job.devices for job in running) if len(running) < self.at_once else 0
        return max((job for job in waiting if job.devices <= free), key=lambda job: job.seconds, default=None)

    @property
    def seconds(self) -> float:
        """The time until the last job ends."""
        waiting, running, now = list(self.jobs), list[tuple[float, int, ScheduledJob]](), 0.0
        while waiting or running:
            if job := self.next_job(waiting, [one for *_, one in running]):
                waiting.remove(job)
                heapq.heappush(running, (now + job.seconds, job.number, job))
            else:
                now = heapq.heappop(running)[0]
        return now

    @property
    def host_bytes(self) -> float:
        return sum(sorted(job.host_bytes for job in self.jobs)[-self.at_once :])

    @property
    def device_hours(self) -> float:
        return sum(job.devices * job.seconds for job in self.jobs) / 3600


class Scheduler:
    """Schedules some of a plan's jobs. `hardware_of` returns so many of the machine's devices."""

    def __init__(
        self,
        plan: Plan,
        jobs: Sequence[Job],
        test: Sequence[Problem],
        settings: Settings,
        evaluator: Evaluator,
        loader: ModelLoader,
        hardware_of: Callable[[int], Hardware],
    ) -> None:
        require(evaluator.local, "No model has weights here, so there are no devices to share among the jobs.")
        assert evaluator.local
        self._plan, self._jobs, self._test, self._settings, self._loader = plan, jobs, test, settings, loader
        self._model, self._verifier, self._hardware = evaluator.local, evaluator.verifier, evaluator.local.hardware
        self._hardware_of, total = cache(hardware_of), self._hardware.mesh.size
        self._divisors = [size for size in range(1, total + 1) if total % size == 0]

    def on_this_machine(self, parallel: int | None, has_room: Callable[[Schedule], bool]) -> Schedule:
        """Returns the schedule for `parallel` jobs at once or, with None, the soonest that there is room for."""
        hardware, total = self._hardware, self._hardware.mesh.size
        can_share = hardware.platform != "tpu" and self._settings.hardware.hosts == 1
        if parallel == 1 or (parallel is None and (hardware.on_cpu or not can_share)):
            return self._schedule([total] * len(self._jobs), total, 1)
        require(can_share, "parallel needs the GPUs or the CPU of one host. Elsewhere, launch each only.job apart.")
        if parallel is None:
            choices = [self._with_least(least, total, total) for least in self._divisors]
            choices = [one for one in choices if one.at_once == 1 or has_room(one)]
            soonest = min(one.seconds for one in choices)
            return next(one for one in choices if WORTHWHILE * one.seconds <= soonest)
        if not hardware.on_cpu:
            require(parallel <= total, f"parallel={parallel} needs a GPU for each job, and there are {total}.")
            return self._with_least(total // parallel, total, parallel)
        schedule = self._with_least(max(1, total // parallel), max(total, parallel), parallel)
        needed = schedule.host_bytes
        require(
            needed <= hardware.memory_bytes or not self._settings.hardware.check_fit,
            f"{schedule.at_once} jobs at once need about {in_units(needed)}, and this machine has "
            f"{in_units(hardware.memory_bytes)}. Lower parallel. hardware.check_fit=false goes on all the same.",
        )
        # They share the cores.
        return replace(schedule, jobs=[replace(job, seconds=job.seconds * schedule.at_once) for job in schedule.jobs])

    def on_a_cluster(self) -> Schedule:
        """Returns the schedule in which all jobs start at once, each on the fewest devices that it fits well."""
        devices = [self._devices_for(job, 1) for job in self._jobs]
        return self._schedule(devices, sum(devices), len(devices))

    def with_timings(self, schedule: Schedule, earlier: RunDir) -> Schedule:
        """Replaces the estimates by what an earlier run has timed."""
        timed = [
            replace(one, seconds=self._seconds(job, times)) if times.timed_in else one
            for one, job in zip(schedule.jobs, self._jobs, strict=True)
            for times in [self.times(job, one.devices, earlier)]
        ]
        return replace(schedule, jobs=timed)

    def times(self, job: Job, devices: int, earlier: RunDir | None = None) -> TimeEstimate:
        settings, model = self._settings.of_job(job), self._architecture(job)
        times = estimate_from_work(settings, self._share(devices), model, self._prompt_tokens, len(self._test))
        return estimate_from_run(times, settings, earlier) if earlier and earlier.exists else times

    def _with_least(self, least: int, devices: int, at_once: int) -> Schedule:
        return self._schedule([self._devices_for(job, least) for job in self._jobs], devices, at_once)

    def _schedule(self, shares: Sequence[int], devices: int, at_once: int) -> Schedule:
        jobs = [
            ScheduledJob(
                number=number,
                label=job.label,
                arm=job.entry.name,
                seed=job.seed,
                devices=share,
                seconds=self._seconds(job, self.times(job, share)),
                host_bytes=capacity.host_bytes(self._architecture(job), self._share(share), *self._work(job)),
            )
            for number, (job, share) in enumerate(zip(self._jobs, shares, strict=True))
        ]
        at_once = min(at_once, len(jobs), devices // min(shares))
        return Schedule(jobs=jobs, devices=devices, at_once=at_once, platform=self._hardware.platform)

    def _devices_for(self, job: Job, least: int) -> int:
        """Returns the fewest devices, from about `least` up, that the job fits on with no need to recompute layers."""
        total, model, (settings, algorithms) = self._hardware.mesh.size, self._architecture(job), self._work(job)
        fitting = []
        for size in self._divisors[bisect_right(self._divisors, least) - 1 :]:
            with suppress(InputError):  # The mesh's axes may not divide so few devices.
                check_mesh(hardware := self._share(size), model)
                if (
                    hardware.on_cpu
                    or capacity.peak_bytes(model, hardware, settings, algorithms) <= hardware.memory_bytes
                ):
                    sized = size_update(hardware, settings.hardware, model, settings.lora, settings.longest)
                    fitting.append((bool(algorithms) and not hardware.on_cpu and sized.remat, size))
        return min(fitting, default=(False, total))[1]

    def _share(self, devices: int) -> Hardware:
        return self._hardware if devices == self._hardware.mesh.size else self._hardware_of(devices)

    def _work(self, job: Job) -> tuple[Settings, list[str]]:
        return self._settings.of_job(job), [job.training.algorithm] if job.training else []

    def _architecture(self, job: Job) -> Architecture:
        """A model that runs elsewhere is priced as a local one."""
        return (self._loader.files(job.model) if is_local(job.model) else self._model.files).architecture

    def _seconds(self, job: Job, times: TimeEstimate) -> float:
        scored = scored_responses(job, self._plan, self._test, self._settings)
        return times.arm(job.training.algorithm, job.steps, scored) if job.training else times.response * scored

    @cached_property
    def _prompt_tokens(self) -> float:
        """A prompt's mean length, less what all prompts begin with, which is computed once."""
        generator = self._model.generator(self._verifier)
        prompts = [generator.encode(problem) for problem in self._test[:: 1 + len(self._test) // PROMPTS_MEASURED]]
        shared = list(takewhile(lambda tokens: len(set(tokens)) == 1 < len(tokens), zip(*prompts, strict=False)))
        return fmean(map(len, prompts)) - len(shared)


def scored_responses(job: Job, plan: Plan, test: Sequence[Problem], settings: Settings) -> int:
    config = settings.of_job(job).evaluation
    sets = [each for each in plan.sets if each.takes(job.entry)]
    on_sets = sum(len(each.problems) * (each.generation.samples or config.samples) for each in sets)
    return min(config.curve_points, job.steps or 1) * len(test) * config.samples + on_sets
