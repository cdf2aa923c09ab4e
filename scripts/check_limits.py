"""Time loading, grading and reporting at two sizes, and refusals past the limits, under a cap on memory.

python -m scripts.check_limits [--problems 400000] [--templated]
"""

import argparse
import io
import json
import random
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import Console

from grpo_jax import InputError, Problem, grade, load_problems
from grpo_jax.data import tables
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.runs.imported import import_predictions
from grpo_jax.stats.leakage import find_repeats
from grpo_jax.study.report import write_report

MEMORY_CAP = 6 * 2**30


def timed(action: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return action(), time.perf_counter() - started


def stages(count: int, folder: Path) -> dict[str, float]:
    path, seconds = folder / "problems.csv", {}
    path.write_text("question,answer\n" + "".join(f"What is {n} + {n % 977}?,{n + n % 977}\n" for n in range(count)))
    problems, seconds["load"] = timed(lambda: load_problems(path))
    responses = [f"Adding them gives \\boxed{{{int(p.answer) + (n % 3 == 0)}}}." for n, p in enumerate(problems)]
    grades, seconds["grade"] = timed(lambda: grade(responses, problems))
    _, seconds["find repeats"] = timed(lambda: find_repeats(problems[::2], problems[1::2]))
    files = {role: folder / f"{role}.csv" for role in ("standard", "oracle")}
    for role, file in files.items():
        marks = (one.correct or (role == "oracle" and n % 30 == 0) for n, one in enumerate(grades))
        file.write_text("id,correct\n" + "".join(f"{n},{int(mark)}\n" for n, mark in enumerate(marks)))
    run_dir, given = folder / f"run{count}", {role: [file] for role, file in files.items()}
    _, seconds["import predictions"] = timed(
        lambda: import_predictions(run_dir, **given, base=None, command=[], metric=None, filter=None)
    )
    _, seconds["report"] = timed(lambda: write_report(run_dir, ReportConfig(), Console(file=io.StringIO())))
    return seconds


def templated(count: int, seed: int) -> list[Problem]:
    """With no numbers, few words, two answers and many lengths, nothing cheap tells these apart."""
    generator = random.Random(seed)
    colours = ["red", "blue", "pale green", "dark grey", "very pale pink", "white"]
    things = ["hat", "cup", "tin box", "pen", "old paper bag", "key"]

    def problem(number: int) -> Problem:
        a, b, c, d = (f"{generator.choice(colours)} {generator.choice(things)}" for _ in range(4))
        question = f"The {a} lies left of the {b}, and behind the {c}. Can the {d} be seen from there?"
        return Problem(id=str(number), question=question, answer=generator.choice(["yes", "no"]))

    return [problem(number) for number in range(count)]


def time_templated_repeats() -> None:
    for train_size, test_size in ((7_500, 5_000), (75_000, 50_000)):
        train, test = templated(train_size, seed=0), templated(test_size, seed=1)
        wall, cpu = time.perf_counter(), time.process_time()
        found = len(find_repeats(train, test))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"{wall:5.1f} s ({cpu:.1f} s of CPU)  {found:,} repeats in {train_size:,} × {test_size:,} templated")


def refusal(path: Path) -> str:
    try:
        load_problems(path)
    except InputError as error:
        return str(error).replace(str(path.parent), "")
    raise SystemExit(f"{path.name} was not refused.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--problems", type=int, default=400_000)
    parser.add_argument("--templated", action="store_true", help="time only the search for templated repeats")
    arguments = parser.parse_args()
    count = arguments.problems
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    if arguments.templated:
        time_templated_repeats()
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "large.csv").open("wb") as file:
            file.truncate(tables.MAX_FILE_BYTES + 1)
        (folder / "rows.csv").write_text("question,answer\n" + "q,1\n" * (tables.MAX_ROWS + 1))
        (folder / "cell.json").write_text(json.dumps({"question": "x" * 50 * tables.MAX_CELL_CHARACTERS, "answer": 1}))
        (folder / "deep.json").write_text("[" * 10**7)
        for file_name in ("large.csv", "rows.csv", "cell.json", "deep.json"):
            message, seconds = timed(lambda file_name=file_name: refusal(folder / file_name))
            print(f"{seconds:5.1f} s  {message}")
        print(f"{timed(lambda: grade(['{7' * 5 * 10**6], ['7']))[1]:5.1f} s  a response of 10,000,000 characters")
        small, large = stages(count // 4, folder), stages(count, folder)
    for stage in large:
        print(f"{stage}: {small[stage]:.1f} s for {count // 4:,}, {large[stage]:.1f} s for {count:,}")


if __name__ == "__main__":
    main()
