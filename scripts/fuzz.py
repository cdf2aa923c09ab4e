"""Feed the answer extractor and the file readers mutated input, and stop at the first crash or slow case.

python -m scripts.fuzz --seconds 600 [--seed N]
"""

import argparse
import faulthandler
import io
import json
import logging
import random
import tempfile
import time
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet

from grpo_jax import InputError, Problem, load_problems
from grpo_jax.data.boxes import last_box
from grpo_jax.grading.comparison import compare
from grpo_jax.grading.extraction import unboxed_answer
from grpo_jax.runs.imported import import_predictions
from grpo_jax.stress.counterfactual.pair_files import read_pairs
from grpo_jax.stress.distribution.embeddings import read_embeddings

SLOW_SECONDS = 20
PIECES = [
    *"{}[]()\"',;|\t\n\r\\$%^_=.-/ 019aB²٣\0\ufeff\u2028",
    *(r"\boxed{", r"\fbox{", r"\frac", r"\text{", r"\ud800", "answer is ", "#### ", "1e999", "null", "NaN", "true"),
    *("question", "answer", "level", "choices", "id", "correct", '{"role":', "[]", "{}"),
]
ROWS = [
    {"id": "a", "question": "What is 1,000 / 8?", "answer": "125", "level": "Level 2", "choices": None},
    {"id": "b", "question": "Pick one.", "answer": "B", "level": "3", "choices": ["red", "blue"]},
]
LAYOUTS = [
    {"id": 1, "body": "Facts.", "question": "Pick.", "choices": {"text": ["2", "3"], "label": [1, 2]}, "label": "2"},
    {"id": 2, "question": "Pick.", "options": [{"text": "A)1"}, {"text": "B)2"}], "label": "B", "solution": ["a", "b"]},
    {"id": 3, "context": ["Facts."], "question": "Pick.", "label": "x", "distractors": ["y", "z"]},
    {"id": 4, "text": "Facts.", "question": "Pick.", "options": "A) 1 B) 2 C) 3", "label": ["A", "C"]},
    {"id": 5, "question": [{"from": "human", "value": "List."}], "label": [1, [2.5]]},
]
NAMED = {"question": ["item.stem", "n"], "choices": "item.picks.a", "answer": "n.0"}
READERS = {
    "problems": load_problems,
    "layouts": partial(load_problems, skip_bad_rows=True),
    "columns": partial(load_problems, columns=NAMED, first_index=0),
    "pairs": read_pairs,
    "embeddings": lambda file: read_embeddings(file, 2),
}


def samples() -> list[tuple[str, str, bytes]]:
    """Each reader's name, a suffix and a good file."""
    parquet, workbook, array, book = io.BytesIO(), io.BytesIO(), io.BytesIO(), openpyxl.Workbook()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), parquet)
    for row in (["Question", "Answer"], ["Half of 3?", 1.5]):
        book.active.append(row)
    book.save(workbook)
    np.save(array, np.eye(2))
    chat = {"prompt": [{"role": "user", "content": "2 + 2?"}], "reward_model": {"ground_truth": "4"}}
    pair = {
        "id": "p",
        "question": "In base 9, 5+5?",
        "answer": "11",
        "ordinary_question": "5+5?",
        "ordinary_answer": "10",
    }
    return [
        ("problems", ".csv", b'My set\nid,question,answer,level,A,B\n1,"What, then?",B,2,x,y\n2,Sum?,007,,,\n'),
        ("problems", ".json", json.dumps({"rows": ROWS}).encode()),
        ("problems", ".jsonl", "\n".join(map(json.dumps, [*ROWS, chat])).encode()),
        ("problems", ".parquet", parquet.getvalue()),
        ("problems", ".xlsx", workbook.getvalue()),
        ("layouts", ".jsonl", "\n".join(map(json.dumps, LAYOUTS)).encode()),
        (
            "columns",
            ".jsonl",
            json.dumps({"item": {"stem": "Pick.", "picks": [{"a": 1}, {"a": 2}]}, "n": "[1]"}).encode(),
        ),
        ("pairs", ".jsonl", json.dumps(pair).encode()),
        ("predictions", ".csv", b"id,sample,correct,gold\nq1,0,1,7\nq2,0,no,8\n"),
        ("predictions", ".jsonl", b'{"id": 1, "correct": true}\n{"id": 2, "correct": 0}\n'),
        ("predictions", ".json", b'{"idx": 1, "question": "q", "gt": [1, 2], "acc": [1, 0], "step": 5}\n'),
        ("embeddings", ".npy", array.getvalue()),
    ]


def mutated(content: bytes, generator: random.Random) -> bytes:
    for _ in range(generator.choice([1, 1, 2, 5])):
        start = generator.randrange(len(content) + 1)
        end = start + generator.choice([0, 1, 1, 3, 12])
        piece = generator.choice(
            [generator.choice(PIECES).encode(), generator.randbytes(end - start), content[start:end]]
        )
        content = content[:start] + piece * generator.choice([0, 1, 1, 1, 1, 1, 2, 3000]) + content[end:]
    return content


def read(reader: str, path: Path) -> None:
    if reader == "predictions":
        copy = path.with_stem("copy")
        copy.write_bytes(path.read_bytes())
        with tempfile.TemporaryDirectory() as run_dir:
            import_predictions(
                Path(run_dir), standard=[path], oracle=[copy], base=None, command=[], metric=None, filter=None
            )
    else:
        READERS[reader](path)


def extract(text: str, gold: str) -> None:
    for answer in (last_box(text) or "", unboxed_answer(text, numeric=True), unboxed_answer(text, numeric=False)):
        compare(answer, Problem(id="", question=text, answer=gold))


def fuzz(seed: int, folder: Path, files: list[tuple[str, str, bytes]]) -> str:
    """One case. Returns what it tried."""
    generator = random.Random(seed)
    if generator.random() < 0.4:
        pieces = [piece * generator.choice([1] * 30 + [2, 900, 20_000]) for piece in generator.choices(PIECES, k=12)]
        extract("".join(pieces), generator.choice(["7", "B", r"\frac{1}{2}", pieces[0]]))
        return "extractor"
    reader, suffix, content = generator.choice(files)
    path = folder / f"case{suffix}"
    path.write_bytes(mutated(content, generator))
    with suppress(InputError), warnings.catch_warnings(action="ignore", category=UserWarning):
        read(reader, path)
    return reader + suffix


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    seed, files, tried, end = arguments.seed, samples(), Counter(), time.monotonic() + arguments.seconds
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < end:
            faulthandler.dump_traceback_later(SLOW_SECONDS, exit=True)
            try:
                tried[fuzz(seed, Path(folder), files)] += 1
            except Exception as error:
                error.add_note(f"--seed {seed} repeats this case.")
                raise
            seed += 1
    faulthandler.cancel_dump_traceback_later()
    print(f"{tried.total():,} cases, with no crash or hang: {dict(tried)}")


if __name__ == "__main__":
    main()
