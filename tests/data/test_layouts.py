"""Benchmarks as they are published, and the settings that read the rest."""

import json
import re
import shlex
from collections import Counter

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from grpo_jax import InputError, Problem, load_problems
from grpo_jax.data.files import read_problems
from grpo_jax.data.layout import ColumnNames
from grpo_jax.data.splits import DataConfig, load_splits

CHAT = [{"role": "user", "content": "Double 9."}]
DIGITS = ["3", "1", "4", "2"]


@pytest.fixture
def load(write):
    return lambda *rows, **settings: load_problems(write("a.jsonl", "\n".join(map(json.dumps, rows))), **settings)


def answers(problems):
    return [problem.answer for problem in problems]


def picks(*keys, choices=DIGITS):
    return [{"question": f"Pick {n}.", "choices": choices, "answer": key} for n, key in enumerate(keys)]


@pytest.mark.parametrize(
    "choices",
    [
        {"text": DIGITS, "label": ["1", "2", "3", "4"]},
        {"text": DIGITS, "label": [1, 2, 3, 4]},
        [{"label": str(n), "text": text} for n, text in enumerate(DIGITS, start=1)],
        {str(n): text for n, text in enumerate(DIGITS, start=1)},
    ],
)
@pytest.mark.parametrize("first_index", [None, 0])
def test_a_key_is_one_of_the_rows_own_labels(load, choices, first_index):
    (problem,) = load({"question": "Pick.", "choices": choices, "answerKey": "2"}, first_index=first_index)
    assert (problem.answer, list(problem.choices)) == ("B", DIGITS)


def test_labels_may_differ_from_row_to_row(load):
    rows = [
        {"question": "Pick.", "choices": {"text": ["up", "down", "left"], "label": list(labels)}, "answerKey": key}
        for labels, key in (("ABC", "C"), ("123", "1"), ("FGH", "G"))
    ]
    assert answers(load(*rows)) == ["C", "A", "B"]


@pytest.mark.parametrize(("first_index", "letters"), [(0, "BDC"), (1, "ACB"), ("text", "BAD")])
def test_first_index_says_how_numbers_name_choices(load, first_index, letters):
    assert answers(load(*picks(1, "3", 2.0), first_index=first_index)) == list(letters)


@pytest.mark.parametrize(
    "rows",
    [picks(1, 3), picks(0, choices=["up", "down"]), picks(1, "B"), picks(1, 0, 9) + picks(70, choices=["70", "80"])],
)
def test_numbers_that_could_be_indices_refuse_the_whole_file_even_where_bad_rows_are_skipped(load, rows):
    with pytest.raises(InputError, match=r"data\.first_index=0"):
        load(*rows, skip_bad_rows=True)


def test_one_key_that_can_only_be_text_decides_for_the_file(load):
    assert answers(load(*picks(4), *picks(30, choices=["20", "30"]))) == ["C", "B"]
    assert answers(load(*picks("AB", "A", "O", choices=["O", "AB", "A", "B"]))) == ["B", "C", "A"]


def test_an_index_past_the_choices_is_a_bad_row(load):
    with pytest.raises(InputError, match="row 2: the answer 4 is not one of 4 choices"):
        load(*picks(1, 4), first_index=0)


@given(st.lists(st.tuples(st.permutations("0123"), st.integers(0, 3)), min_size=1, max_size=5), st.integers(0, 1))
def test_an_index_never_depends_on_the_choices_text(cases, first_index):
    rows = [{"question": "q", "choices": choices, "answer": place + first_index} for choices, place in cases]
    config = DataConfig(name="files", test="rows", first_index=first_index)
    splits = load_splits(config, None, with_train=False, given={"test": rows})
    assert answers(splits.test) == ["ABCD"[place] for _, place in cases]


def test_with_own_grading_an_undecided_index_stays_as_typed():
    assert answers(problem for _, problem in read_problems(picks(1), name="", needs_answers=False).rows) == ["1"]


@pytest.mark.parametrize("name", ["Body", "context", "passage"])
def test_a_questions_facts_come_before_it(load, name):
    first, second, third = load(
        {name: "Ida has 3 hats.", "Question": "How many?", "Answer": 3},
        {name: None, "Question": "Two and two?", "Answer": 4},
        {name: "Ida has 3 hats.", "Question": "Ida has 3 hats. How many?", "Answer": 3},
    )
    assert [first.question, second.question] == ["Ida has 3 hats.\n\nHow many?", "Two and two?"]
    assert third.question == "Ida has 3 hats. How many?"


def test_an_input_comes_with_its_instruction(load):
    assert load({"instruction": "Add them.", "input": "1 and 2", "answer": 3})[0].question == "Add them.\n\n1 and 2"


def test_a_context_is_not_added_to_a_chat_or_to_a_named_question(load):
    with pytest.warns(UserWarning, match=r"read with no context.*data\.columns\.question=\[context,prompt\]"):
        assert load({"context": "c", "prompt": CHAT, "answer": 18})[0].question == "Double 9."
    assert load({"context": "c", "question": "q", "answer": 18}, columns={"question": "question"})[0].question == "q"


def test_a_context_that_is_not_text_is_pointed_out(load):
    with pytest.warns(UserWarning, match=r"read with no context.*data\.columns\.question"):
        load({"context": {"lines": ["c"]}, "question": "q", "answer": 1})


@pytest.mark.parametrize(
    "wrong",
    [
        {"Incorrect Answer 1": "x", "Incorrect Answer 2": "y", "Incorrect Answer 3": "z"},
        {"distractor3": "z", "distractor1": "x", "distractor2": "y"},
        {"incorrect_answers": ["x", "y", "z"]},
    ],
)
def test_wrong_choices_are_mixed_with_the_right_one_in_an_order_of_the_rows_own(load, wrong):
    rows = [{"Question": f"Pick {n}.", "Correct Answer": "2", **wrong} for n in range(200)]
    problems = load(*rows)
    assert all(sorted(one.choices) == list("2xyz") and one.choices["ABCD".index(one.answer)] == "2" for one in problems)
    assert min(Counter(answers(problems))[letter] for letter in "ABCD") > 30
    assert answers(load(*rows[::-1])) == answers(problems)[::-1]


def test_choices_that_name_the_answers_column_are_mixed_too(load):
    rows = [{"question": f"Pick {n}.", "good": "x", "bad": "y"} for n in range(20)]
    assert set(answers(load(*rows, columns={"answer": "good", "choices": ["good", "bad"]}))) == {"A", "B"}


@pytest.mark.parametrize("options", [["A)5", "B)6"], ["(A)5", "(B)6"], ["a. 5", "b. 6"], ["A: 5", "B: 6"]])
def test_choices_lose_their_own_letters(load, options):
    expected = Problem(id="1", question="q", answer="B", choices=("5", "6"))
    assert load({"question": "q", "options": options, "correct": "B"}) == [expected]


@pytest.mark.parametrize(
    ("rest", "answer", "solution"),
    [
        ({"solution": "$18$"}, "18", ""),
        ({"solution": "$\\frac{1}{2}$"}, "\\frac{1}{2}", ""),
        ({"solution": "9 + 9\n#### 18"}, "18", "9 + 9\nThe answer is \\boxed{18}."),
        ({"reward_model": '{"ground_truth": "18"}'}, "18", ""),
        ({"label": 18}, "18", ""),
        ({"label": "sums", "solution": "So \\boxed{18}."}, "18", "So \\boxed{18}."),
        ({"label": "sums", "answer": "18"}, "18", ""),
        ({"final_answer": ["18"], "solution": ["Add.", "Multiply."]}, "18", "Add."),
        ({"solution": ["Add.", "So \\boxed{18}."]}, "18", "Add.\n\nSo \\boxed{18}."),
    ],
)
def test_answers_are_found_where_other_trainers_keep_them(load, rest, answer, solution):
    (problem,) = load({"prompt": CHAT, **rest})
    assert (problem.answer, problem.solution) == (answer, solution)


@pytest.mark.parametrize("other", [{"label": "sums"}, {"solution": "4"}])
def test_a_row_that_lacks_its_answer_does_not_borrow_another_column(load, other):
    with pytest.raises(InputError, match="row 2: the answer is missing"):
        load({"question": "q", "answer": 1, **other}, {"question": "p", "answer": None, **other})


def test_a_worked_solution_or_a_verdict_is_not_taken_for_the_answer(load):
    with pytest.raises(InputError, match="the answer is missing"):
        load({"question": "q", "solution": "Add nine to nine to get 18."})
    assert answers(load({"question": "q", "correct": True})) == [""]


def test_named_columns_may_be_nested_or_joined(load):
    row = {
        "Exam Name": "e",
        "n": 4,
        "item": {"Facts": ["One.", "Two."], "stem": "Which?"},
        "picks": [{"words": "up"}, {"words": "down"}],
        "marks": '{"keys": [7, 2]}',
        "nums": [1, 2],
    }
    columns = {
        "question": ["item.facts", "item.stem"],
        "choices": "picks.words",
        "answer": "marks.keys[-1]",
        "level": "marks.keys.0",
        "id": ["exam_name", "n"],
    }
    (problem,) = load(row, columns=columns, first_index=1)
    assert problem == Problem(id="e/4", question="One.\n\nTwo.\n\nWhich?", answer="B", choices=("up", "down"), level=7)
    assert problem.columns["nums"] == [1, 2]


def test_named_columns_find_a_tables_header(write):
    path = write("a.csv", "Week 1\n\nFrage;Ja;Nein;Richtig\nWas?;up;down;B\n")
    columns = {"question": "Frage", "answer": "richtig", "choices": ["Ja", "Nein"]}
    assert load_problems(path, columns=columns) == [
        Problem(id="1", question="Was?", answer="B", choices=("up", "down"))
    ]


def test_the_test_split_may_have_columns_of_its_own(write):
    files = {"train": str(write("a.csv", "stem,key\nq,1")), "test": str(write("b.csv", "task,answer\np,2"))}

    keys = {"name": "files", **files, "columns": ColumnNames(question="stem", answer="key")}
    with pytest.raises(InputError, match=r"b\.csv.*data\.test_columns\.question"):
        load_splits(DataConfig(**keys), None)
    splits = load_splits(DataConfig(**keys, test_columns=ColumnNames(question="task")), None)
    assert answers(splits.train + splits.test) == ["1", "2"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": {"question": "stme"}}, "no column 'stme'.*columns are question, answer"),
        ({"columns": {"answer": "answer.text"}}, "no column 'answer.text'"),
        ({"columns": {"stem": "question"}}, "not one of the fields"),
        ({"first_index": 2}, "0, 1 or 'text'"),
    ],
)
def test_a_mistaken_setting_is_refused(load, settings, message):
    with pytest.raises(InputError, match=message):
        load({"question": "q", "answer": 1}, **settings)


@pytest.mark.parametrize(
    ("name", "content", "choices"),
    [
        ("a.csv", "uid,Task Text,Result\nx1,Is it up?,B", ()),
        ("a.csv", "Énoncé,answer\nIs it up?,B", ()),
        ("a.jsonl", {"id": 1, "stem": "Is it up?", "meta": {"gold": "B"}}, ()),
        ("a.jsonl", {"question": "Is it up?", "answers": {"text": ["B", "b"], "start": [0, 4]}}, ()),
        ("a.jsonl", {"question": "Is it up?", "answer": "So B.", "final_answer": "B"}, ()),
        ("a.jsonl", {"question": "Is it up?", "answer": ["B", "b"]}, ()),
        ("a.jsonl", {"stem": "Is it up?", "choices": {"text": ["2", "3"], "label": [1, 2]}, "answer": 2}, ("2", "3")),
        ("a.jsonl", {"question": {"stem": "Is it up?", "choices": ["y", "n"]}, "answerKey": "B"}, ("y", "n")),
    ],
)
@pytest.mark.filterwarnings("ignore:.*look like keys")
def test_the_setting_that_a_refusal_prints_cures_it(write, name, content, choices):
    path = write(name, content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError) as refusal:
        load_problems(path)
    printed = shlex.split(re.search(r"(?:such as|as in) ('?data\.columns.*)", str(refusal.value))[1])
    pairs = (setting.removeprefix("data.columns.").split("=") for setting in printed)
    (problem,) = load_problems(path, columns={key: yaml.safe_load(value) for key, value in pairs})
    assert (problem.question, problem.answer, problem.choices) == ("Is it up?", "B", choices)


def test_choices_under_another_name_are_pointed_out(load):
    with pytest.warns(UserWarning, match=r"data\.columns\.choices=endings"):
        load({"question": "q", "endings": ["up", "down"], "answer": "B"})


def test_columns_that_only_look_like_choices_can_be_left_unread(load):
    row = {"question": "a + b?", "a": 30, "b": 4, "answer": 34}
    with pytest.raises(InputError, match=r"data\.columns\.choices=\[\]"):
        load(row)
    assert answers(load(row, columns={"choices": []})) == ["34"]


def test_headqa_read_by_settings_is_headqa(real_data):
    columns = {"question": "qtext", "choices": "answers.atext", "answer": "ra", "id": ["name", "qid"]}
    named = load_problems(real_data / "headqa" / "test.jsonl", columns=columns, first_index=1)
    built_in = load_splits(DataConfig(name="headqa", path=str(real_data)), None, with_train=False).test
    assert {(one.question, one.answer) for one in built_in} <= {(one.question, one.answer) for one in named}
