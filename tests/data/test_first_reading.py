"""Runs that release 0.1.0 began on data that is now read otherwise. What that release read is written out here."""

import json
from functools import partial

import pytest

from grpo_jax import InputError, Problem
from grpo_jax.data.splits import DataConfig, load_splits
from grpo_jax.runs.split_files import problem_rows, write_splits
from grpo_jax.runs.store import problems_path
from grpo_jax.runtime.storage import write_jsonl
from grpo_jax.study.first_reading import AS_FIRST_READ, read_as_begun

ROWS = [
    {"body": "Ida has 3 hats.", "question": "How many?", "answer": "3"},
    {"question": "Pick.", "options": ["A)5", "B)6"], "answer": "B"},
    {"question": "Pick again.", "choices": ["2", "1", "3"], "answer": 2},
    {"question": "Name it.", "correct_answer": "x", "distractor1": "y", "distractor2": "z"},
    {"question": "Who sold?", "table": "Ann | 4\nBo | 0", "answer": "It is Ann, so \\boxed{Ann}."},
    {"question": "Add.", "input": "1 and 1", "answer": "1+1=2\n#### 2\nThe answer is: 2"},
]
AS_READ = [
    Problem(id="1", question="How many?", answer="3"),
    Problem(id="2", question="Pick.", answer="B", choices=("A)5", "B)6")),
    Problem(id="3", question="Pick again.", answer="A", choices=("2", "1", "3")),
    Problem(id="4", question="Name it.", answer="x"),
    Problem(id="5", question="Who sold?", answer="It is Ann, so \\boxed{Ann}."),
    Problem(
        id="6",
        question="Add.",
        answer="2\nThe answer is: 2",
        solution="1+1=2\nThe answer is \\boxed{2\nThe answer is: 2}.",
    ),
]


def resume(run_dir, **keys):
    return read_as_begun(partial(load_splits, grader=None, with_train=False), DataConfig(**keys), run_dir)


def test_a_file_goes_on_as_it_was_read_until_it_or_its_settings_change(write, tmp_path):
    keys = {"name": "files", "test": str(write("a.jsonl", "\n".join(map(json.dumps, ROWS))))}
    write_jsonl(problems_path(tmp_path, "test"), problem_rows(AS_READ))
    splits = resume(tmp_path, **keys)
    assert (splits.test, splits.notes) == (AS_READ, [AS_FIRST_READ])
    assert resume(tmp_path, **keys, first_index=0).test[2].answer == "C"
    write("a.jsonl", "\n".join(map(json.dumps, ROWS[::-1])))
    with pytest.raises(InputError, match="first_index"):
        resume(tmp_path, **keys)


def test_a_run_that_began_without_its_choices_goes_on_so(write, tmp_path):
    path, as_read = (
        write("a.csv", "question,opa,opb,answer\nGas?,tin,neon,B"),
        [Problem(id="1", question="Gas?", answer="B")],
    )
    write_jsonl(problems_path(tmp_path, "test"), problem_rows(as_read))
    assert resume(tmp_path, name="files", test=str(path)).test == as_read


def test_deepscalers_old_held_out_tenth_is_kept_for_a_folder_that_has_it(write, tmp_path):
    rows = [
        {"problem": f"{verb} {n} + 1.", "answer": n + 1, "solution": ""}
        for n in range(10)
        for verb in ("Find", "Compute")
    ]
    keys = {"name": "deepscaler", "path": str(write("train.jsonl", "\n".join(map(json.dumps, rows))).parent)}
    held_out = [
        Problem(id=f"deepscaler-train-{n}", question=rows[n - 1]["problem"], answer=str(rows[n - 1]["answer"]))
        for n in (12, 16)
    ]
    assert len(resume(tmp_path / "run", **keys).test) == 1
    write_splits(tmp_path / "run", {"test": problem_rows(held_out)})
    assert resume(tmp_path / "run", **keys).test == held_out
