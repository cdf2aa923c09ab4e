"""The terminal while a run works: progress bars, or plain lines where output goes to a file."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.text import Text

from grpo_jax.runtime.terminal import visible
from grpo_jax.training.step import StepLog

STEPS_BEFORE_ADVICE = 3
SECONDS_BETWEEN_LINES = 60
SHOWN_CHARACTERS = 240
SHOWN = {
    "reward": "reward {:.2f}",
    "reward_std": "SD {:.2f}",
    "tool_calls": "calls {:.1f}",
    "entropy": "entropy {:.2f}",
    "kl": "KL {:.3f}",
    "tokens_per_second": "{:.0f} tok/s",
}
ADVICE = {
    "flat_groups": (
        1.0,
        "every group's rewards are all equal, so there is nothing to learn from. Read samples.jsonl; try a larger "
        "algo.group_size or sampling.max_new_tokens, or problems of another difficulty.",
    ),
    "tool_errors": (
        1.0,
        "every tool call failed. samples.jsonl has the errors. Tools run on threads, so one that sets a signal or "
        "shares a database connection needs tools.workers=N.",
    ),
    "cut_off": (0.5, "most completions are cut off. Raise sampling.max_new_tokens."),
}


class ProgressDisplay:
    """Prints a launch's messages and its progress."""

    def __init__(self, console: Console) -> None:
        self.console, self.has_bars = console, console.is_interactive
        self._tasks: dict[str, TaskID] = {}
        self._lock = threading.Lock()  # Jobs that run side by side are shown from a thread each.
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=None),
            MofNCompleteColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=3600,
        )

    def say(self, message: str, style: str = "") -> None:
        self.console.print(visible(message), style=style, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def show_rendered(self, text: str) -> None:
        """Prints what another process's display has written."""
        self.console.print(Text.from_ansi(text.removesuffix("\n")), soft_wrap=True)

    def set_bar(self, label: str, done: int, total: int, status: str = "") -> None:
        if not self.has_bars:
            return
        with self._lock:
            if label not in self._tasks:
                self._tasks[label] = self._bars.add_task(label, completed=done, total=total, status=status)
                self._bars.start()
            self._bars.update(self._tasks[label], completed=done, status=status)

    def remove_bar(self, label: str) -> None:
        with self._lock:
            if label in self._tasks:
                self._bars.remove_task(self._tasks.pop(label))
                if not self._tasks:
                    self._bars.stop()

    def warn(self, notes: Iterable[str]) -> None:
        for note in dict.fromkeys(notes):
            self.say(note, "yellow")

    @contextmanager
    def working(self, label: str, total: int) -> Iterator[Callable[..., None]]:
        """Shows slow planning. What it yields takes the count just done, or nothing for one."""
        if not self.has_bars:
            self.say(f"{label} ({total:,})")
        with self._counting(label, total) as advance:
            yield advance

    def scoring(self, label: str, total: int) -> AbstractContextManager[Callable[..., None]]:
        return self._counting(f"scoring {label}", total)

    @contextmanager
    def _counting(self, label: str, total: int) -> Iterator[Callable[..., None]]:
        """Shows a bar or, in a log file, a line every minute."""
        done, started = 0, time.monotonic()
        said = started

        def advance(count: int = 1) -> None:
            nonlocal done, said
            done, now = done + count, time.monotonic()
            self.set_bar(label, done, total)
            if not self.has_bars and now - said >= SECONDS_BETWEEN_LINES:
                said = now
                self.say(f"{label}: {done:,}/{total:,} after {(now - started) / 60:.0f} min")

        with self._bar(label, 0, total):
            yield advance

    @contextmanager
    def training(self, label: str, done: int, total: int) -> Iterator[Callable[[StepLog], None]]:
        first_steps: list[Mapping[str, Any]] = []

        def show(step: StepLog) -> None:
            metrics = step.metrics
            shown = SHOWN if "reward" in metrics else {"loss": "loss {:.3f}", **SHOWN}
            status = [form.format(metrics[name]) for name, form in shown.items() if metrics.get(name) is not None]
            self.set_bar(label, step.number, total, "  ".join(status))
            if not self.has_bars or step.shown:
                parts = [f"{name} {_figure(value)}" for name, value in metrics.items() if name.startswith("reward/")]
                seconds = f"{metrics['step_seconds']:.1f} s"
                self.say("  ".join([label, f"step {step.number}/{total}", *status, *parts, seconds]))
            for line in _best_and_worst(step.shown):
                self.say(f"    {line}", "dim")
            if step.number <= STEPS_BEFORE_ADVICE:
                first_steps.append(metrics)
            if step.number == min(STEPS_BEFORE_ADVICE, total):
                for name, (threshold, advice) in ADVICE.items():
                    if all(row.get(name, 0) >= threshold for row in first_steps):
                        self.say(f"{label}: {advice}", "yellow")

        with self._bar(label, done, total):
            yield show

    @contextmanager
    def _bar(self, label: str, done: int, total: int) -> Iterator[None]:
        self.set_bar(label, done, total)
        try:
            yield
        finally:
            self.remove_bar(label)


def _best_and_worst(samples: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns the prompt and two replies, each on one line, so that none can pass for the program's own output."""
    if not samples:
        return []
    ranked = sorted(samples, key=lambda one: (one["reward"] is not None, one["reward"] or 0))
    replies = [f"{_figure(one['reward']):>6}  {_shortened(one['response'])}" for one in (ranked[-1], ranked[0])]
    return [f"prompt  {_shortened(samples[0]['question'])}", *replies]


def _shortened(text: str) -> str:
    line, half = " ".join(text.split()), SHOWN_CHARACTERS // 2
    return line if len(line) <= SHOWN_CHARACTERS else f"{line[:half]} … {line[-half:]}"


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
