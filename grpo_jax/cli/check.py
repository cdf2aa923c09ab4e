"""What a run would read, for a person to look over before it starts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from rich.console import Console

from grpo_jax.data.files import load_problems
from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import as_chat
from grpo_jax.data.splits import ungradable
from grpo_jax.errors import require
from grpo_jax.grading.grader import Grader
from grpo_jax.models.source import ModelSource
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.stats.leakage import find_repeats, repeats_within
from grpo_jax.study.checks import named
from grpo_jax.study.display import Display
from grpo_jax.study.settings import Settings
from grpo_jax.study.task import Task

SHOWN_PROBLEMS = 3
SHOWN_CHARACTERS = 200


def preview_data(settings: Settings, _command: Sequence[str], console: Console) -> None:
    require(settings.model.path, "Name the model whose tokenizer to use: model.path=<hub id or folder>.")
    display, data, task = Display(console), settings.data, Task.named_by(settings)
    prompt = settings.prompt.settled(asks_for_box=task.own_grader is None)
    source = ModelSource(str(settings.model.path))
    tokenizer, room = Tokenizer(source), source.architecture.context - settings.sampling.max_new_tokens
    framing: dict[str, Any] = {"raw": prompt.raw, "reply_start": prompt.reply_start}
    faults = []
    with Grader() as grader:
        # A run refuses a user's file for one bad answer, drawn or not. Here the rest is shown first.
        own = data.name == "files"
        splits = task.splits(data, None if own else grader, with_train=not own or bool(data.train))
        for name, problems in (("train", splits.train), ("test", splits.test)):
            if not problems:
                continue
            lengths = [len(tokenizer.encode_prompt(as_chat(one, prompt), **framing)) for one in problems]
            limit = min(room, settings.sampling.max_prompt_tokens)
            whole = [] if task.own_grader else load_problems(getattr(data, name)) if own else problems
            bad = [whole[index].id for index in ungradable(list(enumerate(whole)), grader)]
            display.say(f"{name}: {len(problems):,} problems", "bold")
            for line in (*map(_described, problems[:SHOWN_PROBLEMS]), *_findings(problems, lengths, limit, bad)):
                display.say(f"  {line}")
            if name == "train" and min(lengths) > limit:
                faults.append("every train prompt is too long")
            if bad:
                faults.append(f"{len(bad):,} {name} answers cannot be graded")
            if name == "test" and max(lengths) > room:
                faults.append(f"a test prompt of {max(lengths):,} tokens leaves no room for sampling.max_new_tokens")
    if splits.train:
        leaked = [repeat.test.id for repeat in find_repeats(splits.train, splits.test) if repeat.kind != "stem"]
        display.say(f"Test problems that repeat a train problem: {_counted(leaked)}")
    display.say("The first test problem, as the model sees it:", "bold")
    display.say(tokenizer.render(as_chat(splits.test[0], prompt), **framing))
    display.warn(splits.notes + task.grading_notes(splits, settings.prompt, grader))
    require(not faults, f"A run would stop: {'; '.join(faults)}.")


def _described(problem: Problem) -> str:
    question = " ".join(problem.question.split())
    choices = f" ({len(problem.choices)} choices)" if problem.choices else ""
    cut = "…" * (len(question) > SHOWN_CHARACTERS)
    answer = f"  →  {problem.answer[:SHOWN_CHARACTERS]}" if problem.answer else ""
    columns = f"  {problem.columns!r:.{SHOWN_CHARACTERS}}" if problem.columns else ""
    return f"{problem.id}: {question[:SHOWN_CHARACTERS]}{cut}{choices}{answer}{columns}"


def _findings(problems: Sequence[Problem], lengths: Sequence[int], limit: int, bad: Sequence[str]) -> list[str]:
    levels = Counter(problem.level for problem in problems)
    by_level = [f"{level}: {levels[level]:,}" for level in sorted(level for level in levels if level is not None)]
    long = [problem.id for problem, length in zip(problems, lengths, strict=True) if length > limit]
    return [
        f"Prompt tokens: least {min(lengths):,}, median {np.median(lengths):,.0f}, most {max(lengths):,}",
        f"Over {limit:,} tokens, and so not trained on: {_counted(long)}",
        f"Levels: {', '.join(by_level + [f'none: {levels[None]:,}'] * (None in levels)) if by_level else 'none'}",
        f"With a worked solution: {sum(bool(problem.solution) for problem in problems):,}",
        f"Repeats of an earlier problem: {_counted([problem.id for problem in repeats_within(problems)])}",
        f"Answers that cannot be graded: {_counted(bad)}",
    ]


def _counted(ids: Sequence[str]) -> str:
    return f"{len(ids):,} ({named(ids)})" if ids else "0"
