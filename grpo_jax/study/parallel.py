"""Runs a study's jobs side by side, each in a process of its own that sees only its devices.

A process keeps a GPU's memory until it ends, so this one touches none. Even the planning, which may sample from the
base model, and the report are done in others.
"""

import io
import os
import signal
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn, TypeVar

from rich.console import Console

from grpo_jax.errors import OUT_OF_MEMORY, InputError, Preempted, is_out_of_memory, listed, require
from grpo_jax.grading.grader import Grader
from grpo_jax.reporting.summary import Report
from grpo_jax.runtime import preemption
from grpo_jax.runtime.machines import visible_gpus
from grpo_jax.runtime.process import prepare_process
from grpo_jax.runtime.start import start_runtime
from grpo_jax.runtime.threads import CallThread
from grpo_jax.runtime.workers import Worker, WorkerLost, tell_parent
from grpo_jax.sources.loader import is_local
from grpo_jax.study.launch import Launch
from grpo_jax.study.schedule import Schedule, ScheduledJob
from grpo_jax.study.settings import OnlyConfig, Settings
from grpo_jax.study.task import UserInputs
from grpo_jax.training.display import ProgressDisplay

POLL_SECONDS = 0.2
Result = TypeVar("Result")


def runs_side_by_side(settings: Settings) -> bool:
    """Whether to run the jobs in other processes. It is decided before JAX starts."""
    if not settings.runs_arms or settings.only.job is not None:
        return False
    if settings.parallel is not None:
        return settings.parallel > 1
    has_gpus = len(visible_gpus()[: settings.hardware.devices]) > 1 and settings.hardware.hosts == 1
    return has_gpus and all(map(is_local, settings.model_names))


def run_side_by_side(
    settings: Settings, task: UserInputs | None, console: Console, command: Sequence[str]
) -> Report | None:
    display = ProgressDisplay(console)
    study = _Study(settings, task, command, display.has_bars, console.is_terminal, console.width)

    def elsewhere(function: Callable[[], Result]) -> Result:
        try:
            return _wait_for_one([_Process(display, function, {}, workers)]).outcome.result()
        except WorkerLost as lost:
            raise InputError(f"The process that plans and reports {lost}. The same command goes on.") from None

    with ExitStack() as workers, preemption.deferred(rescue=lambda: None):
        if (schedule := elsewhere(study.plan)) is None:
            return None
        failed, is_waiting = _run_jobs(study, schedule, display, workers)
        require(
            not failed,
            f"{listed(failed)} failed, as said above, and all other jobs have ended. The same command goes on with "
            f"{'it' if len(failed) == 1 else 'them'} from the last checkpoint.",
        )
        return None if is_waiting else elsewhere(study.report)


def _run_jobs(
    study: "_Study", schedule: Schedule, display: ProgressDisplay, workers: ExitStack
) -> tuple[list[str], bool]:
    """Returns the labels of the jobs that failed, and whether any job waits for the user's replies."""
    waiting, free, failed, is_waiting = list(schedule.jobs), list(range(schedule.devices)), [], False
    gpus = visible_gpus() or list(map(str, free))
    running: dict[_Process, tuple[ScheduledJob, list[int]]] = {}
    while waiting or running:
        if job := schedule.next_job(waiting, [job for job, _ in running.values()]):
            waiting.remove(job)
            own, free = free[: job.devices], free[job.devices :]
            environment, cores = {}, None
            if schedule.platform == "gpu":
                environment = {"CUDA_VISIBLE_DEVICES": ",".join(gpus[index] for index in own)}
                display.say(f"{job.label}: on GPU {environment['CUDA_VISIBLE_DEVICES']}")
            else:
                cores = _cores_of(own, schedule.devices)
            running[_Process(display, partial(study.do, job, cores), environment, workers)] = job, own
            continue
        ended = _wait_for_one(list(running))
        job, own = running.pop(ended)
        free = sorted(free + own)
        if (error := ended.outcome.exception()) is None:
            is_waiting |= not ended.outcome.result()
        else:
            failed.append(job.label)
            display.say(f"{job.label} failed: {_reason(error)}", "red")
    return failed, is_waiting


def _wait_for_one(running: Sequence["_Process"]) -> "_Process":
    """Returns a process that has ended. After a signal, it lets all of them save their last step first."""
    outcomes = [one.outcome for one in running]
    try:
        while not wait(outcomes, POLL_SECONDS, FIRST_COMPLETED).done:
            preemption.check()
        preemption.check()
    except (Preempted, KeyboardInterrupt):
        for one in running:
            one.worker.send_signal(signal.SIGTERM)
        wait(outcomes)
        raise
    return next(one for one in running if one.outcome.done())


def _reason(error: BaseException) -> str:
    if isinstance(error, WorkerLost):
        return f"its process {error}. If the system ran out of memory, lower parallel."
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    if isinstance(error, Preempted):
        return "its process was told to stop."
    return "\n".join([str(error) or type(error).__name__, *getattr(error, "__notes__", ())])


def _cores_of(devices: Sequence[int], total: int) -> set[int] | None:
    """Returns the cores that stand for these of the CPU's devices, since jobs whose threads compete are far slower."""
    if not hasattr(os, "sched_getaffinity"):
        return None
    cores = sorted(os.sched_getaffinity(0))
    first, end = (index * len(cores) // total for index in (devices[0], devices[-1] + 1))
    return set(cores[first : max(end, first + 1)])


class _Process:
    """Calls one function in a new process, and shows that one's progress on this one's display."""

    def __init__(
        self, display: ProgressDisplay, function: Callable[[], Any], environment: dict[str, str], workers: ExitStack
    ) -> None:
        self.worker, self._display, self._bars = Worker(environment), display, set[str]()
        workers.callback(self.worker.stop)
        self.outcome: Future[Any] = CallThread().submit(partial(self._run, function))

    def _run(self, function: Callable[[], Any]) -> Any:
        try:
            self.worker.load(lambda: function)
            return self.worker.call(hear=self._show)
        finally:
            self.worker.finish()
            for label in self._bars:
                self._display.remove_bar(label)

    def _show(self, message: tuple[str, tuple[Any, ...]]) -> None:
        method, arguments = message
        if method == "set_bar":
            self._bars.add(arguments[0])
        getattr(self._display, method)(*arguments)


@dataclass(frozen=True)
class _Study:
    """What the other processes are sent, and what they do. The last three fields describe the user's terminal."""

    settings: Settings
    task: UserInputs | None
    command: Sequence[str]
    has_bars: bool
    is_terminal: bool
    width: int

    def plan(self) -> Schedule | None:
        """Checks and plans the study. Returns the schedule of what is left, unless planning needs replies."""
        with ExitStack() as stack:
            launch = self._launch(self.settings, stack, quietly=False)
            whole = launch.schedule()
            if (works := launch.begin(stack, whole.at_once)) is None:
                return None
            left = [work for work in works if work.unfinished or work.sets]
            for work in (work for work in works if work not in left):
                launch.display.say(f"{work.job.label}: already finished")
            return launch.schedule(left) if left else replace(whole, jobs=[])

    def do(self, job: ScheduledJob, cores: set[int] | None) -> bool:
        if cores:
            os.sched_setaffinity(0, cores)
        hardware = replace(self.settings.hardware, devices=job.devices, machine=None)
        settings = replace(self.settings, hardware=hardware, only=OnlyConfig(arms=(job.arm,), seeds=(job.seed,)))
        with ExitStack() as stack:
            launch = self._launch(settings, stack, quietly=True)
            return launch.do(*launch.join(stack))

    def report(self) -> Report | None:
        with ExitStack() as stack:
            return self._launch(self.settings, stack, quietly=True).report(shares_folder=True)

    def _launch(self, settings: Settings, stack: ExitStack, *, quietly: bool) -> Launch:
        """Sets this process up as a command's. All but the planner's launch would only repeat what that one said."""
        prepare_process()
        start_runtime(settings.hardware)
        preemption.stop_on_sigterm()
        stack.enter_context(preemption.owning_signals(_leave))
        display, task = _RemoteDisplay(self), self.task or UserInputs.load(settings)
        display.console.quiet = quietly
        launch = Launch(settings, task, stack.enter_context(Grader()), display, self.command)
        display.console.quiet = False
        return launch


def _leave(error: BaseException) -> NoReturn:
    if not isinstance(error, Preempted):
        traceback.print_exception(error)
    os._exit(1)


class _ToParent(io.StringIO):
    def write(self, text: str) -> int:
        if text:
            tell_parent(("show_rendered", (text,)))
        return len(text)


class _RemoteDisplay(ProgressDisplay):
    """A display whose lines and bars appear on the parent's."""

    def __init__(self, study: _Study) -> None:
        super().__init__(Console(file=_ToParent(), force_terminal=study.is_terminal, width=study.width))
        self.has_bars = study.has_bars

    def set_bar(self, label: str, done: int, total: int, status: str = "") -> None:
        if self.has_bars:
            tell_parent(("set_bar", (label, done, total, status)))

    def remove_bar(self, label: str) -> None:
        tell_parent(("remove_bar", (label,)))
