"""Reads the public benchmarks, from the Hugging Face hub or a local copy with the same columns."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase

from grpo_jax.data.boxes import last_box
from grpo_jax.data.gold_answers import gsm8k_answer_and_solution
from grpo_jax.data.hub import hub_rows, is_saved_dataset, saved_rows
from grpo_jax.data.problem import Problem
from grpo_jax.data.tables import Row, read_table
from grpo_jax.errors import InputError, require


def _gsm8k(row: Row, problem_id: str) -> Problem:
    answer, solution = gsm8k_answer_and_solution(row["answer"])
    return Problem(id=problem_id, question=row["question"].strip(), answer=answer, solution=solution)


def _mathematics(row: Row, problem_id: str) -> Problem:
    solution = (row["solution"] or "").strip()
    answer = row["answer"] if "answer" in row else last_box(solution)
    level = re.search(r"\d+", str(row.get("level")))
    return Problem(
        id=problem_id,
        question=row["problem"].strip(),
        answer="" if answer is None else str(answer).strip(),
        solution=solution,
        level=int(level[0]) if level else None,
    )


def _headqa(row: Row, problem_id: str) -> Problem:
    option_ids = [int(option["aid"]) for option in row["answers"]]
    right = int(row["ra"])
    return Problem(
        id=problem_id,
        question=row["qtext"].strip(),
        answer=ascii_uppercase[option_ids.index(right)] if right in option_ids else "",
        choices=tuple(option["atext"].strip() for option in row["answers"]),
    )


@dataclass(frozen=True)
class _Benchmark:
    hub_id: str
    hub_config: str | None
    to_problem: Callable[[Row, str], Problem]


BENCHMARKS = {
    "gsm8k": _Benchmark("openai/gsm8k", "main", _gsm8k),
    "math": _Benchmark("DigitalLearningGmbH/MATH-lighteval", "default", _mathematics),
    "math500": _Benchmark("HuggingFaceH4/MATH-500", None, _mathematics),
    "headqa": _Benchmark("EleutherAI/headqa", "en", _headqa),
    "deepscaler": _Benchmark("agentica-org/DeepScaleR-Preview-Dataset", None, _mathematics),
}


def read_benchmark(name: str, split: str, path: str | None) -> list[tuple[int, Problem]]:
    """Returns every problem of a split with its row number, from which its id is made."""
    benchmark = BENCHMARKS[name]
    problems = []
    for number, row in enumerate(_rows(name, split, path), start=1):
        try:
            problems.append((number, benchmark.to_problem(row, f"{name}-{split}-{number}")))
        except (KeyError, TypeError, AttributeError, ValueError, IndexError) as error:
            raise InputError(
                f"{path or benchmark.hub_id}, {split} row {number}: not a row of {name} ({error!r}). A copy needs the "
                f"columns of {benchmark.hub_id}; for other files use data=files."
            ) from error
    return problems


def gsm8k_as_written(split: str, path: str | None) -> dict[str, str]:
    """Returns, by question, each solution with its calculator notes."""
    rows = list(_rows("gsm8k", split, path))
    require(
        all(isinstance(row.get(column), str) for row in rows for column in ("question", "answer")),
        f"{path}, {split}: not a copy of gsm8k, whose rows have a question and an answer.",
    )
    return {row["question"].strip(): row["answer"] for row in rows}


def _rows(name: str, split: str, path: str | None) -> Iterable[Row]:
    return _hub_rows(name, split) if path is None else _local_rows(name, split, Path(path).expanduser())


def _hub_rows(name: str, split: str) -> Iterable[Row]:
    benchmark, hint = BENCHMARKS[name], "Check the network, or give a local copy with data.path=DIR."
    return hub_rows(benchmark.hub_id, benchmark.hub_config, split, hint=hint)


def _local_rows(name: str, split: str, path: Path) -> Iterable[Row]:
    require(path.is_dir(), f"data.path={path} is not a folder. For single files use data=files.")
    benchmark = BENCHMARKS[name]
    if (path / name).is_dir():
        folder = path / name
    elif path.resolve().name in BENCHMARKS:
        # math500 takes its training split from math, so each is also looked for beside the other.
        folder = path.resolve().parent / name
    else:
        folder = path
    if is_saved_dataset(folder / split):
        return saved_rows(folder / split, split)
    for place in (folder, folder / (benchmark.hub_config or "data"), folder / "data"):
        for pattern in (f"{split}.jsonl", f"{split}.json", f"{split}.parquet", f"{split}-*.parquet"):
            if files := sorted(place.glob(pattern)):
                return [row for file in files for _, row in read_table(file, bool).all_good()]
    raise InputError(f"data.path={path} has no {split} split of {name}: expected {folder / split}.jsonl or .parquet.")
