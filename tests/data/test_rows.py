"""Rows in memory, other columns, chats, and tasks with no answers."""

import datetime
import json
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction

import datasets
import numpy as np
import pytest

from grpo_jax import InputError, Problem, load_problems
from grpo_jax.data.columns import as_json, whole_row
from grpo_jax.data.files import read_problems
from grpo_jax.data.prompts import PromptConfig, as_chat
from grpo_jax.grading.functions import RewardInputs, UserFunction
from grpo_jax.runs.plan import problem_rows
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.stats.leakage import find_repeats

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Think of 7."},
    {"role": "assistant", "content": "Done."},
    {"role": "user", "content": "Add one."},
]


def read(rows, needs_answers=False):
    return [problem for _, problem in read_problems(rows, name="rows", needs_answers=needs_answers).rows]


def test_a_dataset_a_list_and_a_file_give_the_same_problems_and_columns(write):
    rows = [{"prompt": CHAT, "Nums": [1, 2], "target": 3, "meta": {"weight": 0.5, "seen": False}}]
    for source in (rows, datasets.Dataset.from_list(rows), write("a.jsonl", json.dumps(rows[0])), read(rows)):
        (problem,) = read(source)
        assert (problem.id, problem.answer, list(problem.messages)) == ("1", "3", CHAT)
        expected = {name: rows[0][name] for name in ("Nums", "target", "meta")}
        assert json.dumps(problem.columns, sort_keys=True) == json.dumps(expected, sort_keys=True)
        assert problem in {problem}


def test_a_field_that_was_converted_is_also_kept_as_it_was():
    (problem,) = read([{"question": "q", "answer": 7, "solution": "s", "nums": [0, 1]}], needs_answers=True)
    assert (problem.answer, problem.columns) == ("7", {"answer": 7, "nums": [0, 1]})


@dataclass
class Board:
    size: int


def unusual_values():
    return {
        "grid": ((1, 2), (3, 4)),
        "by_size": {10: {"a"}, 2: frozenset("b")},
        "by_cell": {(0, 1): Fraction(1, 3)},
        "counts": defaultdict(int, a=1),
        "day": datetime.date(2026, 1, 2),
        "board": Board(3),
        "choices": ("up", "down"),
    }


@pytest.mark.parametrize("form", ["ours", "trl"])
def test_a_function_gets_the_values_of_rows_in_memory_as_they_were(form):
    seen = []
    functions = {
        "ours": lambda responses, problems: seen.append(problems[0].columns) or [0],
        "trl": lambda completions, **columns: seen.append({name: columns[name][0] for name in row}) or [0],
    }
    row = unusual_values() | {"array": np.arange(3)}
    problems = read([{"question": "q", "answer": "B", **row}])
    UserFunction(functions[form], role="reward", key="").start(RewardInputs(texts=["?"], problems=problems))()
    assert seen[0]["array"].shape == (3,)
    assert all(repr(seen[0][name]) == repr(value) for name, value in unusual_values().items())


def test_values_that_json_lacks_are_stored_and_hashed_as_their_plain_forms(tmp_path):
    given = {"grid": ((1, 2),), "by_size": {10: {"b", "a"}, 2: np.float32(0.5)}, "gap": float("nan"), "it": object()}
    plain = {"grid": [[1, 2]], "by_size": {"10": ["a", "b"], "2": 0.5}, "gap": None, "it": "<object object>"}
    problems = read([{"prompt": "q", **given}, {"prompt": "p", **unusual_values()}])
    RunDir(tmp_path).write_splits({"train": problem_rows(problems)})
    assert load_problems(RunDir(tmp_path).split_path("train"))[0].columns == plain
    assert as_json(whole_row(problems[0])) == whole_row(read([{"prompt": "q", **plain}])[0])


def test_with_own_grading_no_column_is_forced_to_be_a_field():
    row = {"question": "Add ", "a": 3, "b": 0, "answer": 3, "level": "easy", "options": "many"}
    assert read([row]) == [Problem(id="1", question="Add ", answer="3")]
    assert read([{"question": "q", "answer": [1, 2]}])[0].columns == {"answer": [1, 2]}
    assert read([{"question": "q", "A": "red", "B": "blue", "answer": "B"}])[0].choices == ("red", "blue")


def test_in_memory_a_prompt_comes_before_the_question_it_was_made_from():
    (problem,) = read([{"question": "2 + 2?", "prompt": "Solve: 2 + 2?", "answer": "4"}], needs_answers=True)
    assert (problem.question, problem.columns) == ("Solve: 2 + 2?", {"question": "2 + 2?"})


@pytest.mark.parametrize("text", ["prompt,nums\nq,1 2\n", "Questions\n\nprompt;nums\nq;1 2\n"])
def test_a_file_with_no_answer_column_loads_unless_the_built_in_grader_needs_one(write, text):
    path = write("a.csv", text)
    assert [(one.question, one.answer, one.columns) for one in load_problems(path)] == [("q", "", {"nums": "1 2"})]
    with pytest.raises(InputError, match="grader of your own"):
        read(path, needs_answers=True)


def test_a_split_file_gives_back_its_problems_whole(tmp_path):
    problems = read([{"prompt": CHAT, "nums": [1, 2.5]}, {"prompt": "q ", "nums": None}])
    RunDir(tmp_path).write_splits({"train": problem_rows(problems)})
    again = load_problems(RunDir(tmp_path).split_path("train"))
    assert again == problems and [one.columns for one in again] == [one.columns for one in problems]


def test_the_instruction_ends_a_chat_and_its_own_system_message_wins():
    config = PromptConfig(system="Other.", instruction="Box it.")
    own, bare = read([{"prompt": CHAT}, {"prompt": CHAT[1:]}])
    assert list(as_chat(own, config)) == [*CHAT[:3], {"role": "user", "content": "Add one.\n\nBox it."}]
    assert as_chat(bare, config)[0] == {"role": "system", "content": "Other."}


def test_repeats_are_found_by_a_chats_whole_text():
    other = [*CHAT[:1], {"role": "user", "content": "Think of 9."}, *CHAT[2:]]
    repeats = find_repeats(read([{"prompt": CHAT}]), read([{"prompt": other}, {"prompt": CHAT}]))
    assert [(repeat.test.id, repeat.kind) for repeat in repeats] == [("2", "exact")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "holds no problems"),
        ({"train": []}, "is a dict.*one split"),
        (["2 + 2?"], "row 0 is a str"),
        ([{"prompt": "q"}, {"text": "q"}], "row 1: the question is missing"),
        ([{"prompt": CHAT[:3]}], "End with one from the user"),
        ([{"prompt": [{"role": "guest", "content": "q"}]}], "Give each a role"),
        ([{"prompt": [{"role": "user", "content": [{"type": "image"}]}]}], "not text"),
        ([Problem(id="a", question=text) for text in "qp"], "row 1: the id 'a' is also that of row 0"),
    ],
)
def test_bad_rows_are_refused_with_their_number(rows, message):
    with pytest.raises(InputError, match=message):
        read(rows)


@pytest.mark.parametrize("row", [{"prompt": "q"}, Problem(id="1", question="q")])
def test_the_built_in_grader_needs_answers_and_says_what_else_would_do(row):
    with pytest.raises(InputError, match=r"answer is missing.*grader="):
        read([row], needs_answers=True)
