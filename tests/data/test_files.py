import csv
import datetime
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from grpo_jax.data import tables
from grpo_jax.data.files import load_problems
from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError

ROWS = [{"question": "Café, 2 € each?", "answer": "007"}, {"question": "Name?", "answer": "NA"}]
EXPECTED = [Problem(id=str(number), **row) for number, row in enumerate(ROWS, start=1)]
CLEAN = 'question,answer\n"Café, 2 € each?",007\nName?,NA\n'
reuses_file = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

SAME_PROBLEMS = {
    "clean.csv": CLEAN,
    "excel-utf8.CSV": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "excel-windows.csv": "sep=;\r\nQuestion;Answer;;\r\nCafé, 2 € each?;007;;\r\n;;;\r\nName?;NA;;",
    "excel-unicode.txt": "PROBLEM\tFinal Answer\rCafé, 2 € each?\t007\rName?\tNA".encode("utf-16"),
    "typed.csv": 'My "quiz, week 1\n\n Prompt , answer\n"Café, 2 € each?", 007\n\nName? , "NA"\n',
    "pasted.csv": CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
    "pandas.csv": ',question,answer\n0,"Café, 2 € each?",007\n1,Name?,NA\n',
    "joined.csv": CLEAN.replace("Name?", "question,answer\nName?"),
    "lines.jsonl": "\n\n".join(map(json.dumps, ROWS)),
    "old-mac.jsonl": "\r".join(map(json.dumps, ROWS)),
    "one-line.jsonl": " ".join(map(json.dumps, ROWS)),
    "lines.json": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "list.json": json.dumps(ROWS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "pandas.json": json.dumps({name: {str(i): row[name] for i, row in enumerate(ROWS)} for name in ROWS[0]}),
}


@pytest.mark.parametrize("name", SAME_PROBLEMS)
def test_files_as_people_save_them_give_the_same_problems(write, name):
    assert load_problems(write(name, SAME_PROBLEMS[name])) == EXPECTED


@pytest.mark.parametrize("answer", ["None", "null", "1.50", "1e3", "12345678901234567891", "true"])
def test_answers_stay_as_typed(write, answer):
    assert load_problems(write("a.csv", f"question,answer\nq,{answer}"))[0].answer == answer
    value = f'"{answer}"' if answer in ("None", "null") else answer
    assert load_problems(write("a.jsonl", f'{{"question": "q", "answer": {value}}}'))[0].answer == answer


def test_optional_columns_are_read(write):
    path = write("a.csv", "ID,problem,solution,level,notes\nx1,q,So \\boxed{4}.,Level 3,seen\n")
    assert load_problems(path) == [Problem(id="x1", question="q", answer="4", solution="So \\boxed{4}.", level=3)]


@pytest.mark.parametrize(("typed", "level"), [("2", 2), ("2.0", 2), ("2E+00", 2), ("Level ?", None), ("n/a", None)])
def test_levels_are_read_as_spreadsheets_write_them(write, typed, level):
    assert load_problems(write("a.csv", f"question,answer,level\nq,1,{typed}"))[0].level == level


def test_a_parquet_file_prepared_for_verl_is_read(tmp_path):
    row = {
        "data_source": "mine",
        "prompt": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2 + 2?"}],
        "reward_model": {"style": "rule", "ground_truth": "4"},
    }
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "a.parquet")
    expected = Problem(id="1", question="Be brief.\n\n2 + 2?", answer="4", messages=tuple(row["prompt"]))
    assert load_problems(tmp_path / "a.parquet") == [expected]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "question,A,B,C,answer\nq,red,blue,,b"),
        ("a.csv", "question,Option 1,Option 2,answer\nq,red,blue,Blue"),
        ("a.csv", "question,choices,answer\nq,\"['red', 'blue']\",(B)"),
        ("a.json", '{"question": "q", "options": {"B": "blue", "A": "red"}, "answer": "B"}'),
        ("a.json", '{"question": "q", "choices": ["A. red", "B. blue"], "answer": "B. blue"}'),
        ("a.json", '{"question": "q", "choices": {"text": ["red", "blue"], "label": ["A", "B"]}, "answerKey": "B"}'),
    ],
)
def test_choices_are_read_from_columns_or_a_list(write, name, content):
    assert load_problems(write(name, content)) == [Problem(id="1", question="q", answer="B", choices=("red", "blue"))]


REFUSED = [
    ("a.csv", "question,answer\nwhat,1,000", "row 2: 3 cells under 2 column names"),
    ("a.csv", "question,answer,\nwhat,1,000", "row 2: 3 cells under 2 column names"),
    ("a.csv", "question,answer,level\nwhat,1,000", "row 2: the level '000'"),
    ("a.csv", 'question,answer\nq,1\n"open,2\nq,3', "row 3: a double quote"),
    ("a.csv", "Title\n\nquestion,answer\nq,1\nq,", "row 5: the answer is missing"),
    ("a.csv", "text,label\nq,1", "question is missing from the columns"),
    ("a.csv", "question,answer,answer\nq,1,2", "two columns are named 'answer'"),
    ("a.csv", "question,answer,Answer\nq,1,2", "answer and Answer differ"),
    ("a.csv", "question,problem,answer\nq,p,2", "question and problem differ"),
    ("a.csv", "id,question,answer\n7,q,1\n7,p,2", "row 3: the id '7' is also that of row 2"),
    ("a.csv", "question,A,B,answer\nq,red,blue,1", "from 0 or from 1"),
    ("a.csv", "question,A,B,answer\nq,red,blue,C", "not one of the choices"),
    ("a.csv", "question,answer\n", "no problems"),
    ("a.csv", "", "empty"),
    ("a.csv", b"PK\3\4\0\0", "not a text file"),
    ("a.csv", "question,answer\n" + "q" * 1_000_001 + ",1", "row 2: .* longer than 1,000,000"),
    ("a.jsonl", '\n{"question": "q", "answer": "\\frac12"}', r"row 2: .*form feed.*\\\\frac"),
    ("a.jsonl", '{"question": "2 \\times 3", "answer": "6"}', r"row 1: .*\\\\times"),
    ("a.jsonl", '{"question": "q", "answer": "\\sqrt2"}', "row 1: .*backslash twice"),
    ("a.jsonl", '{"question": "q", "answer": 1}\n{"question": "q",\n', "row 2: not valid JSON"),
    ("a.jsonl", '{"question": "q", "answer": 1, "answer": 2}', "'answer' twice"),
    ("a.jsonl", '{"question": "q", "answer": ["Rome", "Roma"]}', "the answer is a list of texts"),
    ("a.jsonl", '{"prompt": [{"role": "user"}, {"role": "assistant"}], "answer": 1}', "user, assistant"),
    ("a.json", "[1]", "row 1: a row must be an object"),
    ("a.json", "[" * 200_000, "nested too deeply"),
    ("a.parquet", "PAR1", "not a whole parquet file"),
    ("a.xls", "PK", "Save it as .csv"),
    ("a.xlsx", "PK", "not a whole Excel workbook"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_bad_file_is_refused_with_its_name_row_and_cause(write, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_problems(write(name, content))


@pytest.mark.parametrize(
    ("encoding", "question"),
    [
        ("cp1251", "Чему равно два и два?"),
        ("cp1250", "Kolik je třikrát čtyři?"),
        ("cp1252", "Is £4 enough?"),
        ("gbk", "二加二等于几？"),
        ("mac_roman", "What’s left?"),
    ],
)
def test_a_legacy_encoding_is_named_and_never_guessed(write, encoding, question):
    path = write("a.csv", f"question,answer\n{question},4".encode(encoding))
    with pytest.raises(InputError, match=r"line 2.*not UTF-8.*data\.encoding=NAME"):
        load_problems(path)
    assert load_problems(path, encoding=encoding)[0].question == question
    with pytest.raises(InputError, match="is not an encoding"):
        load_problems(path, encoding="windows")


@pytest.mark.parametrize(
    ("name", "content", "decimals", "as_typed"),
    [
        ("a.csv", "question;answer\np;1,125\nq;7", ["1.125", "7"], ["1,125", "7"]),
        ("a.csv", "question;answer\np;1.000\nq;2.500,5", ["1000", "2500.5"], ["1.000", "2.500,5"]),
        ("a.tsv", "question\tanswer\np\t1,125\nq\t2,5", ["1.125", "2.5"], ["1,125", "2,5"]),
    ],
)
def test_a_comma_that_could_be_a_decimal_point_needs_the_setting(write, name, content, decimals, as_typed):
    path = write(name, content)
    with pytest.raises(InputError, match=r"ambiguous.*data\.decimal_comma=true"):
        load_problems(path, skip_bad_rows=True)
    assert [one.answer for one in load_problems(path, decimal_comma=True)] == decimals
    assert [one.answer for one in load_problems(path, decimal_comma=False)] == as_typed


@pytest.mark.parametrize("answers", [["1,125", "7"], ["2,5", "0.5"]])
def test_thousands_and_lists_beside_decimal_points_need_none(write, answers):
    path = write("a.csv", "question,answer\n" + "".join(f'q,"{answer}"\n' for answer in answers))
    assert [one.answer for one in load_problems(path)] == answers


def test_semicolons_with_plain_decimal_points_need_none(write):
    assert [one.answer for one in load_problems(write("a.csv", "question;answer\np;1.125\nq;2.5"))] == ["1.125", "2.5"]


def test_answers_that_a_spreadsheet_damaged_are_bad_rows(write):
    cells = ["03-Apr", "Mar-16", "3.48678E+11", "#VALUE!", "########", "1.5E+03", "6e23", "4 March"]
    path = write("a.csv", "question,answer\n" + "".join(f"q,{cell}\n" for cell in cells))
    with pytest.warns(UserWarning, match="left out 5 of 8 rows") as caught:
        assert [one.answer for one in load_problems(path, skip_bad_rows=True)] == cells[5:]
    assert str(caught[0].message).count("a spreadsheet has damaged it") == 5


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"lost\.csv is not there"):
        load_problems(tmp_path / "lost.csv")


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_ROWS"])
def test_a_file_past_a_limit_is_refused(write, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 1)
    with pytest.raises(InputError, match="more than 1 "):
        load_problems(write("a.csv", CLEAN))


cell = st.text(alphabet="ab1 ,;|\t\"'\n\\é\u2028", min_size=1).map(str.strip).filter(lambda t: t and "\ta" not in t)


@reuses_file
@given(st.lists(st.tuples(cell, cell), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_what_a_csv_writer_wrote_is_read_back(write, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("question", "answer"), *rows])
    assert [(p.question, p.answer) for p in load_problems(write("a.csv", text.getvalue()))] == rows


@reuses_file
@given(st.sampled_from(sorted(SAME_PROBLEMS)), st.integers(0, 80), st.binary(max_size=3))
def test_a_damaged_file_is_read_or_refused_by_name(write, name, place, damage):
    content = write(name, SAME_PROBLEMS[name]).read_bytes()
    try:
        problems = load_problems(write(name, content[:place] + damage + content[place + 1 :]))
    except InputError as error:
        assert name in str(error)
    else:
        assert all(problem.question for problem in problems)
        assert len({bool(problem.answer) for problem in problems}) == 1


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        sheet["B4"].number_format, sheet["B8"].number_format = '0"%"', "0%"
    book.save(path)
    return path


def test_an_excel_workbook_is_read_as_it_is_shown(tmp_path):
    added = datetime.date(2026, 1, 2)
    rows = [["My set"], [], ["Question", "Answer", "Added"], ["a", 12.0, added], ["b", "007"], [], ["c", 0.1 + 0.2]]
    path = workbook(tmp_path / "a.xlsx", notes=[["Read me"]], problems=[*rows, ["d", 0.07]])
    assert [(p.question, p.answer) for p in load_problems(path)] == [
        ("a", "12"),
        ("b", "007"),
        ("c", "0.3"),
        ("d", "7%"),
    ]


def test_what_excel_made_ambiguous_is_refused(tmp_path):
    header = ["question", "answer"]
    with pytest.raises(InputError, match="row 2: the answer is stored as the date"):
        load_problems(workbook(tmp_path / "a.xlsx", one=[header, ["Half?", datetime.date(2026, 1, 2)]]))
    with pytest.raises(InputError, match="row 2: the answer is the error #DIV/0!"):
        load_problems(workbook(tmp_path / "a.xlsx", one=[header, ["Half?", "#DIV/0!"]]))
    with pytest.raises(InputError, match="'train' and 'test' both hold a table"):
        load_problems(workbook(tmp_path / "b.xlsx", train=[header, ["a", 1]], test=[header, ["b", 2]]))
