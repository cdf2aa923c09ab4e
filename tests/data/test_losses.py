"""Layouts in which choices, facts or the final answer could be lost, and their harmless look-alikes."""

import json

import pytest

from grpo_jax import InputError, load_problems
from grpo_jax.data.files import read_problems

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

GASES = ("tin", "neon", "salt")
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Double it."}]


@pytest.fixture
def load(write):
    return lambda *rows, **settings: load_problems(write("a.jsonl", "\n".join(map(json.dumps, rows))), **settings)


def gases(names, **rest):
    return {"question": "Which is a gas?", **dict(zip(names.split(), GASES, strict=True)), **rest}


@pytest.mark.parametrize(
    ("names", "key", "first_index"),
    [("answerA answerB answerC", "2", 1), ("answer0 answer1 answer2", 1, 0), ("opa opb opc", "B", None)],
)
def test_a_series_of_columns_that_the_answers_point_into_are_the_choices(load, names, key, first_index):
    (problem,) = load(gases(names, label=key), first_index=first_index)
    assert (problem.answer, problem.choices) == ("B", GASES)
    if first_index is not None:
        with pytest.raises(InputError, match=r"data\.first_index=0"):
            load(gases(names, label=key))


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Add 30 and 4.", "opa": 30, "opb": 4, "answer": "34"},
        {"question": "Add 30 and 4.", "answer1": "34", "answer2": "thirty-four", "answer": "34"},
        {"question": "Add 30 and 4.", "wrong_answer": "35", "answer": "34"},
        {"question": "Add 30 and 4.", "incorrect_answers": ["35"], "answer": "34"},
        {"question": "Add 30 and 4.", "table": "sums", "input": "User: Add 30 and\n4. Reply:", "answer": "34"},
        {"question": "Add 30 and 4.", "text": "Q: Add 30 and 4. A: 34", "answer": "34"},
        {"explanation": "We add the four to the thirty, and get 34.", "question": "Add 30 and 4.", "answer": "34"},
        {"question": "Add 3 and 4.", "choices": None, "answer": "7"},
        {"question": "Which is a gas? A. tin B. neon", "source": "quiz", "answer": "B"},
        {"question": "Add 30 and 4.", "answer": "$\\boxed{34}$"},
        {"question": "Solve it.", "answer": "\\boxed{1} and \\boxed{2}"},
        {"question": "Solve it.", "answer": "\\boxed{\\text{no real root}}"},
        {"question": "What did she say?", "answer": "The answer is no"},
    ],
)
def test_a_plain_question_stays_as_it_is(load, row):
    (problem,) = load(row)
    assert (problem.question, problem.answer, problem.choices) == (row["question"], row["answer"], ())


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        ([gases("pick1 pick2 pick3", answer=2)], "pick1, pick2, pick3"),
        ([gases("first second third", answer="B")], "first, second, third"),
        ([{"question": "Which?", "endings": GASES, "answer": 1}], "endings"),
        (
            [{"question": f"Pick {n}.", "one": f"x{n}", "other": f"y{n}", "answer": n % 2} for n in range(10)],
            "one, other",
        ),
    ],
)
def test_keys_whose_choices_may_lie_in_unread_columns_are_refused(load, rows, names):
    with pytest.raises(InputError, match=f"no choices were read from {names}"):
        load(*rows)
    assert load(*rows, columns={"choices": []})[0].choices == ()


def test_one_wrong_answer_is_a_choice_by_the_setting_or_among_rows_with_more(load):
    row = {"question": "Is it up?", "answer": "yes", "wrong_answers": ["no"]}
    assert sorted(load(row, columns={"wrong_choices": "wrong_answers"})[0].choices) == ["no", "yes"]
    assert [len(one.choices) for one in load(row, {**row, "wrong_answers": ["no", "maybe"]})] == [2, 3]


@pytest.mark.parametrize("solution", ["12", "$12$", "10 + 2\n#### 12"])
def test_a_label_that_differs_from_a_bare_solution_needs_the_setting(load, solution):
    row = {"question": "10 + 2?", "solution": solution, "label": "algebra"}
    with pytest.raises(InputError, match=r"a\.jsonl: the answer could be in label or in solution"):
        load(row)
    assert load(row, columns={"answer": "solution"})[0].answer == load({**row, "label": 12})[0].answer == "12"
    ((_, problem),) = read_problems([row], name="", needs_answers=False).rows
    assert (problem.answer, problem.columns["label"]) == ("", "algebra")


@pytest.mark.parametrize(
    ("worked", "solution"),
    [
        ("Adding gives 12, so the answer is $\\boxed{12}$.", None),
        ("10+2=\\boxed{12}", None),
        ("So it is $\\boxed{12}$.\nThe answer is: 12", None),
        ("Plan\n#### Step 1\nAdd to get \\boxed{12}.", None),
        ("10+2=12\n#### 12\nThe answer is: 12", "10+2=12\nThe answer is \\boxed{12}."),
        ("10+2=12\nThe answer is: 12", "10+2=12\nThe answer is \\boxed{12}."),
        ("10+2=12, so the answer is $12$.", "10+2=12\nThe answer is \\boxed{12}."),
    ],
)
def test_a_worked_answer_gives_its_final_one_and_becomes_the_solution(load, worked, solution):
    (problem,) = load({"query": "10 + 2?", "answer": worked})
    assert (problem.answer, problem.solution) == ("12", solution or worked)


def test_a_label_that_a_worked_solution_never_reaches_is_refused(load):
    row = {"question": "10 + 2?", "solution": "Add them to get 12.", "label": "algebra"}
    with pytest.raises(InputError, match="in label or in solution"):
        load(row)
    assert load({**row, "label": 12})[0].answer == "12"


def test_a_choices_text_is_no_worked_answer(load):
    row = {"question": "Pick.", "choices": ["None", "The answer is 40"], "answer": "The answer is 40"}
    assert load(row)[0].answer == "B"


@pytest.mark.parametrize(
    ("facts", "text"),
    [
        ({"table": "Ann | 40\nBo | 7"}, "Ann | 40\nBo | 7"),
        ({"input": "Ann has 40."}, "Ann has 40."),
        (
            {"post_text": ["Sales fell."], "table": [["Ann", 40], ["Bo", 7]], "pre_text": ["One.", "Two."]},
            "One.\n\nTwo.\n\nAnn | 40\nBo | 7\n\nSales fell.",
        ),
    ],
)
def test_tables_and_inputs_come_before_the_question(load, facts, text):
    assert load({"question": "How many?", "answer": 40, **facts})[0].question == f"{text}\n\nHow many?"


@pytest.mark.parametrize(("name", "asked"), [("question", "Double it."), ("prompt", CHAT)])
def test_one_question_with_several_answers_is_refused_with_the_columns_that_differ(load, name, asked):
    rows = [{"n": n, "given": f"It is {n}.", "source": "quiz", name: asked, "answer": 2 * n} for n in (10, 11)]
    with pytest.raises(InputError, match="differ in n, given"):
        load(*rows)
    problem = load(*rows, columns={"question": ["given", name]})[1]
    assert problem.question.endswith("It is 11.\n\nDouble it.")
    assert [one["content"] for one in problem.messages] == ["Be brief.", "It is 11.\n\nDouble it."] * (asked is CHAT)
    assert len(load(rows[0], {**rows[0], "n": 5})) == 2


def test_sentences_in_an_unknown_column_before_the_question_need_the_setting(load):
    rows = [
        {"setup": f"Ida has {n} hats, and buys one more.", "question": f"How many, {n}?", "answer": n} for n in (10, 11)
    ]
    with pytest.raises(InputError, match="setup holds sentences that the model would not see"):
        load(*rows)
    assert load(*rows, columns={"question": ["setup", "question"]})[0].question.startswith("Ida has 10")
    assert load(*rows, columns={"question": "question"})[0].question == "How many, 10?"


def test_a_text_after_the_question_that_gives_its_answer_is_not_shown_unasked(load):
    with pytest.raises(InputError, match="text could be a passage or a solution"):
        load({"question": "Add 30 and 4.", "answer": 34, "text": "Adding them gives 34."})
    assert load({"question": "Add 4.", "answer": 34, "text": "Take 30."})[0].question == "Take 30.\n\nAdd 4."


def test_small_answers_beside_their_operands_are_no_keys(load):
    rows = [{"question": f"Halve {2 * n}.", "nums": [2 * n, 2], "answer": n} for n in range(10)]
    assert [one.answer for one in load(*rows)] == list("0123456789")
