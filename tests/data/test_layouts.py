"""Benchmarks as they are published, and the settings that read the rest."""

import json
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_jax import InputError, Problem, load_problems
from grpo_jax.data.files import ColumnNames, read_problems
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


@pytest.mark.parametrize("name", ["Body", "context", "passage", "text", "instruction"])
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
    with pytest.raises(InputError, match="the prompt does not hold the row's context"):
        load({"context": "c", "prompt": CHAT, "answer": 18})
    assert load({"context": "c", "question": "q", "answer": 18}, columns={"question": "question"})[0].question == "q"


def test_a_context_that_is_not_text_is_refused(load):
    with pytest.raises(InputError, match="the context is a dict"):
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
        "answer": "marks.keys.1",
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
        ({"columns": {"question": "stme"}}, "no column 'stme'.*\n.*\n  question: 'q'"),
        ({"columns": {"answer": "answer.text"}}, "no column 'answer.text'"),
        ({"columns": {"stem": "question"}}, "not one of the fields"),
        ({"first_index": 2}, "0, 1 or 'text'"),
    ],
)
def test_a_mistaken_setting_is_refused(load, settings, message):
    with pytest.raises(InputError, match=message):
        load({"question": "q", "answer": 1}, **settings)


@pytest.mark.parametrize(
    "row",
    [
        {"task": "Halve 14.", "answer": "7", "working": "We divide 14 by 2, which leaves 7 as the value asked for."},
        {"n": 0, "question": "Halve 14.", "value": "7"},
        {"question": "Halve 14.", "answer": "So 7.", "final_answer": "7"},
    ],
)
def test_a_refusal_lists_each_column_with_a_value_and_proposes_none(row):
    with pytest.raises(InputError) as refusal:
        read_problems([row], name="rows", needs_answers=True)
    assert all(f"{name}: {value!r}" in str(refusal.value) for name, value in row.items())
    assert set(re.findall(r"data\.columns\.(\S+=[^\s,]+)", str(refusal.value))) == {"FIELD=NAME", "FIELD=[NAME"}


def test_names_that_differ_only_in_case_matter_only_where_one_is_needed(load):
    row = {"question": "One?", "Question": "Two?", "stem": "Three?", "answer": "3"}
    assert [load(row, columns={"question": name})[0].question for name in ("stem", "Question")] == ["Three?", "Two?"]
    with pytest.raises(InputError, match="question and Question differ"):
        load(row)


def test_rows_of_one_file_may_use_different_synonyms(load):
    problems = load({"question": "p", "answer": 1}, {"Problem": "q", "final_answer": 2})
    assert [(one.question, one.answer) for one in problems] == [("p", "1"), ("q", "2")]


def test_idx_is_the_id_unless_it_numbers_something_else(load):
    rows = [{"idx": 7 - n, "question": f"Add 1 to {n}.", "gt": n + 1} for n in range(2)]
    assert [(one.id, one.answer) for one in load(*rows)] == [("7", "1"), ("6", "2")]
    assert [one.id for one in load(*(row | {"idx": 0} for row in rows))] == ["1", "2"]


@pytest.mark.parametrize(
    "options",
    [
        "A) 1 B) 2, 3 C) x",
        "(A) 1\n(B) 2, 3\n(C) x",
        "a ) 1 , b ) 2, 3 , c ) x",
        "A. 1; B. 2, 3; C. x",
        "A:1|B:2, 3|C:x",
    ],
)
def test_choices_in_one_text_are_split_at_their_letters(load, options):
    assert load({"question": "q", "options": options, "answer": "B"})[0].choices == ("1", "2, 3", "x")


def test_choices_whose_letters_come_out_of_turn_are_not_split(load):
    with pytest.raises(InputError, match="cannot tell where the choices"):
        load({"question": "q", "options": "A. Vitamin C. B. Iron C. Zinc", "answer": "B"})


@pytest.mark.parametrize(("keys", "first_index"), [(["C", "A"], None), ([0, 2], 0), (["up", "left"], None)])
def test_several_right_choices_become_a_set_of_letters(load, grader, keys, first_index):
    row = {"question": "q", "options": ["up", "down", "left"], "label": keys}
    assert answers(load(row, {**row, "label": ["B"]}, first_index=first_index)) == ["A, C", "B"]
    grades = grader.grade(["\\boxed{C, A}", "\\boxed{A}"], load(row, first_index=first_index) * 2)
    assert [grade.correct for grade in grades] == [True, False]


def test_a_list_of_numbers_is_one_ordered_answer(load, grader):
    problems = load({"question": "p", "answer": [9, 20]}, {"question": "q", "answer": [[1, 0.5], [2, 3]]})
    assert answers(problems) == ["[9, 20]", "[[1, 0.5], [2, 3]]"]
    grades = grader.grade(["\\boxed{[9,20]}", "\\boxed{[20, 9]}", "\\boxed{9}"], problems[:1] * 3)
    assert [grade.correct for grade in grades] == [True, False, False]


@pytest.mark.parametrize(("column", "sender"), [("prompt", "user"), ("conversations", "human")])
def test_a_chat_may_have_from_and_value(load, column, sender):
    assert list(load({column: [{"from": sender, "value": "Double 9."}], "answer": 18})[0].messages) == CHAT


def test_columns_a_and_b_are_operands_where_the_question_holds_them(load):
    row = {"question": "Which is less, 30 or 2?", "a": 30, "b": 2, "answer": 2}
    assert load(row) == [Problem(id="1", question=row["question"], answer="2")]
    assert load(row | {"answer": "B"})[0].choices == ("30", "2")
    with pytest.raises(InputError, match="not one of the choices"):
        load(row | {"question": "a + b?", "answer": 32})
    assert answers(load(row | {"question": "a + b?", "answer": 32}, columns={"choices": []})) == ["32"]


def as_fields(row):
    if row["kept"]:
        return {"question": row["parts"]["stem"], "answer": row["keys"][-1], "corner": tuple(row["keys"])}
    return None


def test_a_row_function_reads_any_layout(load, tmp_path):
    rows = [{"parts": {"stem": f"Count {n}."}, "keys": [0, n], "kept": n != 11} for n in (10, 11, 12)]
    problems = load(*rows, row_function=as_fields)
    assert [(one.id, one.question, one.answer) for one in problems] == [
        ("1", "Count 10.", "10"),
        ("3", "Count 12.", "12"),
    ]
    assert problems[0].columns["corner"] == (0, 10)
    config = DataConfig(name="files", test=str(tmp_path / "a.jsonl"), row_function="tests.data.test_layouts:as_fields")
    assert load_splits(config, None, with_train=False).test == problems


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (as_fields, r"row 2: the row function raised KeyError\('kept'\). The row has stem, key"),
        (str, "row 2: the row function returned a str"),
        (lambda row: None, "holds no problems"),
        ("nowhere:fields", r"data\.row_function=nowhere:fields: cannot import"),
    ],
)
def test_a_faulty_row_function_is_named(write, function, message):
    with pytest.raises(InputError, match=message):
        load_problems(write("a.csv", "stem,key\nq,1"), row_function=function)


def test_headqa_read_by_settings_is_headqa(real_data):
    columns = {"question": "qtext", "choices": "answers.atext", "answer": "ra", "id": ["name", "qid"]}
    named = load_problems(real_data / "headqa" / "test.jsonl", columns=columns, first_index=1)
    built_in = load_splits(DataConfig(name="headqa", path=str(real_data)), None, with_train=False).test
    assert {(one.question, one.answer) for one in built_in} <= {(one.question, one.answer) for one in named}
