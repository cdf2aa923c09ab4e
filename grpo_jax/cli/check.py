"""What a run would read, for a person to look over before it starts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from rich.console import Console

from grpo_jax.data.bad_rows import UNGRADABLE, BadRows, name_rows
from grpo_jax.data.files import ColumnReport
from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import as_chat
from grpo_jax.errors import InputError, listed, require
from grpo_jax.grading.grader import Grader
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.stats.leakage import find_repeats, repeats_within
from grpo_jax.study.settings import Settings
from grpo_jax.study.task import UserInputs
from grpo_jax.training.display import ProgressDisplay

SHOWN_PROBLEMS = 3
SHOWN_CHARACTERS = 200


def preview_data(settings: Settings, _command: Sequence[str], console: Console) -> None:
    require(settings.model.path, "Name the model whose tokenizer to use: model.path=<hub id or folder>.")
    display, data, task = ProgressDisplay(console), settings.data, UserInputs.load(settings)
    verifier = task.verifier(Grader(), settings.prompt)
    prompt = verifier.prompt
    source = ModelFiles(str(settings.model.path), longest=settings.longest)
    tokenizer, room = Tokenizer(source), source.context - settings.sampling.max_new_tokens
    tokenizer.require_template_reads(prompt.chat_template_kwargs or ())
    faults, refusals = [], []
    with verifier.built_in as grader:
        # A run refuses a user's file for one bad row, drawn or not. Here the rest is shown first.
        own = data.name == "files"
        try:
            splits = task.read(replace(data, skip_bad_rows=own), grader, with_train=not own or bool(data.train))
            task.check(splits)
        except BadRows as error:
            raise InputError(_would_stop(_bad_rows(error.faults, str(error.split)), [str(error)])) from None
        for name, problems in (("train", splits.train), ("test", splits.test)):
            if not problems:
                continue
            lengths = [len(tokenizer.encode_prompt(as_chat(one, prompt), **verifier.framing(one))) for one in problems]
            limit = min(room, settings.sampling.max_prompt_tokens)
            reading = splits.readings.get(name)
            display.say(f"{name}: {len(problems):,} problems", "bold")
            shown = map(_described, problems[:SHOWN_PROBLEMS])
            for line in (*(_how_read(reading) if reading else ()), *shown, *_findings(problems, lengths, limit)):
                display.say(f"  {line}")
            if name == "train" and min(lengths) > limit:
                faults.append("every train prompt is too long")
            if reading and reading.faults and not data.skip_bad_rows:
                faults += _bad_rows(reading.faults, name)
                refusals.append(reading.refusal)
                splits.notes[:] = [note for note in splits.notes if note not in reading.skipped]
            if name == "test" and max(lengths) > room:
                faults.append(f"a test prompt of {max(lengths):,} tokens leaves no room for sampling.max_new_tokens")
    if splits.train:
        leaked = [repeat.test.id for repeat in find_repeats(splits.train, splits.test) if repeat.kind != "stem"]
        display.say(f"Test problems that repeat a train problem: {_counted(leaked)}")
    display.say("The first test problem, as the model sees it:", "bold")
    display.say(tokenizer.render(as_chat(splits.test[0], prompt), **verifier.framing(splits.test[0])))
    display.warn(splits.notes)
    task.check_prompts(splits, settings.prompt)
    require(not faults, _would_stop(faults, refusals))


def _would_stop(faults: Sequence[str], refusals: Sequence[str]) -> str:
    return "\n".join([f"A run would stop: {'; '.join(faults)}.", *refusals])


def _how_read(reading: ColumnReport) -> list[str]:
    bad = f"{len(reading.faults):,} ({name_rows(sorted(reading.faults))})" if reading.faults else "0"
    return [
        *(f"{name} ← {', '.join(columns)}" for name, columns in reading.used.items()),
        f"Columns left unread: {', '.join(reading.unread) or 'none'}",
        f"Bad rows: {bad}",
    ]


def _bad_rows(faults: Mapping[int, str], split: str) -> list[str]:
    kinds = Counter(
        "answers cannot be graded" if fault == UNGRADABLE else "rows cannot be read" for fault in faults.values()
    )
    return [f"{count:,} {split} {kind}" for kind, count in kinds.items()]


def _described(problem: Problem) -> str:
    question = " ".join(problem.question.split())
    choices = f" ({len(problem.choices)} choices)" if problem.choices else ""
    cut = "…" * (len(question) > SHOWN_CHARACTERS)
    answer = f"  →  {problem.answer[:SHOWN_CHARACTERS]}" if problem.answer else ""
    columns = f"  {problem.columns!r:.{SHOWN_CHARACTERS}}" if problem.columns else ""
    return f"{problem.id}: {question[:SHOWN_CHARACTERS]}{cut}{choices}{answer}{columns}"


def _findings(problems: Sequence[Problem], lengths: Sequence[int], limit: int) -> list[str]:
    levels = Counter(problem.level for problem in problems)
    by_level = [f"{level}: {levels[level]:,}" for level in sorted(level for level in levels if level is not None)]
    long = [problem.id for problem, length in zip(problems, lengths, strict=True) if length > limit]
    return [
        f"Prompt tokens: least {min(lengths):,}, median {np.median(lengths):,.0f}, most {max(lengths):,}",
        f"Over {limit:,} tokens, and so not trained on: {_counted(long)}",
        f"Levels: {', '.join(by_level + [f'none: {levels[None]:,}'] * (None in levels)) if by_level else 'none'}",
        f"With a worked solution: {sum(bool(problem.solution) for problem in problems):,}",
        f"Repeats of an earlier problem: {_counted([problem.id for problem in repeats_within(problems)])}",
    ]


def _counted(ids: Sequence[str]) -> str:
    return f"{len(ids):,} ({listed(ids)})" if ids else "0"
