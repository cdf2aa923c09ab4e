"""Bad rows, faults in optional columns, and copies."""

import json
import re

import pytest

from grpo_jax import InputError, load_problems
from grpo_jax.data.splits import DataConfig, load_splits

DIRTY = "\n".join(
    [
        r'{"question": "Fine?", "answer": "1"}',
        r'{"question": "Count to \four.", "answer": "4"}',
        r'{"question": "Is \sqrt4 even?", "answer": "yes"}',
        r'{"question": "Half?", "answer": "\frac12"}',
        r'{"question": "Cut short',
        r'{"question": "Open?", "answer": "\\frac{1"}',
        r'{"question": "None?"}',
        r'{"question": "Also fine?", "answer": "8"}',
    ]
)


def load(path, grader=None, **keys):
    return load_splits(DataConfig(name="files", test=str(path), **keys), grader, with_train=False)


def named_rows(text):
    return [int(number) for number in re.findall(r", row (\d+):", text)]


def test_every_kind_of_bad_row_is_named_at_once(write, grader):
    with pytest.raises(InputError, match=r"6 of 8 rows are bad.*data\.skip_bad_rows=true") as refusal:
        load(write("a.jsonl", DIRTY), grader)
    message = str(refusal.value)
    assert named_rows(message) == [2, 3, 4, 5, 6, 7]
    assert r"\\frac" in message and r"\four" not in message


def test_skipped_rows_are_noted_and_the_others_keep_their_ids(write, grader):
    splits = load(write("a.jsonl", DIRTY), grader, skip_bad_rows=True)
    assert [(one.id, one.answer) for one in splits.test] == [("1", "1"), ("8", "8")]
    assert "left out 6 of 8 rows" in splits.notes[0]
    assert named_rows("\n".join(splits.notes)) == [2, 3, 4, 5, 6, 7]


def test_a_tables_bad_rows_are_grouped_by_cause_and_load_problems_warns_of_them(write):
    path = write("a.csv", "question,answer\nq,1,000\nq,2\nq,3,000\n")
    with pytest.warns(UserWarning, match="rows 2, 4: 3 cells"):
        assert [one.answer for one in load_problems(path, skip_bad_rows=True)] == ["2"]


def test_rows_past_the_listed_causes_are_still_named(write):
    rows = "".join(f"q,up,down,way {n}\n" for n in range(25))
    with pytest.raises(InputError, match="rows 23, 24, 25, 26, 27: other faults"):
        load_problems(write("a.csv", f"question,A,B,answer\nq,up,down,A\n{rows}"))


def test_a_file_of_nothing_but_bad_rows_is_refused_in_any_case(write):
    with pytest.raises(InputError, match="row 2") as refusal:
        load(write("a.csv", "question,answer\nq,"), skip_bad_rows=True)
    assert "skip_bad_rows" not in str(refusal.value)


@pytest.mark.parametrize(
    "optional", [{"level": "hard"}, {"level": 2.5}, {"solution": "\frac12"}, {"solution": {"a": 1}}, {"id": [1, 2]}]
)
def test_a_fault_in_an_optional_column_is_only_noted(write, optional):
    splits = load(write("a.jsonl", json.dumps({"question": "q", "answer": "1", **optional})))
    assert [(one.id, one.answer, one.level, one.solution) for one in splits.test] == [("1", "1", None, "")]
    assert f"row 1: read with no {next(iter(optional))}" in splits.notes[0]


def test_a_solution_that_has_to_give_the_answer_is_not_optional(write):
    with pytest.raises(InputError, match=r"row 2: the solution holds a backspace.*\\\\boxed"):
        load(
            write(
                "a.jsonl", "\n".join(json.dumps({"question": "q", "solution": s}) for s in ("\\boxed{1}", "\boxed{1}"))
            )
        )


@pytest.mark.parametrize("copies", [8, 32])
@pytest.mark.parametrize("own_ids", [True, False])
def test_a_file_that_repeats_each_problem_loads_with_an_id_for_each_copy(write, copies, own_ids):
    rows = "".join(f"{n if own_ids else n % 3},Add {n % 3}.,{n % 3}\n" for n in range(3 * copies))
    problems = load_problems(write("a.csv", f"id,question,answer\n{rows}"))
    assert len({one.id for one in problems}) == 3 * copies
    assert [one.id for one in problems[:4]] == ["0", "1", "2", "3" if own_ids else "0#2"]


def test_a_copys_id_takes_no_other_rows(write):
    problems = load_problems(write("a.csv", "id,question,answer\nx,q,1\nx,q,1\nx#2,p,2\nx,q,1"))
    assert [one.id for one in problems] == ["x", "x#3", "x#2", "x#4"]


@pytest.mark.parametrize("second", ["7,p,1", "7,q,2"])
def test_two_problems_with_one_id_are_refused_unless_the_ids_go_unread(write, second):
    path = write("a.csv", f"id,question,answer\n7,q,1\n{second}")
    with pytest.raises(InputError, match=r"data\.columns\.id=\[\]"):
        load_problems(path)
    assert [one.id for one in load_problems(path, columns={"id": []})] == ["1", "2"]
