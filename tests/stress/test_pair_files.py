import csv
import io
import json
import re
from dataclasses import replace

import pyarrow
import pyarrow.parquet
import pytest

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError
from grpo_jax.stress.counterfactual.generator import FAMILIES, LEVELS, generate_pairs
from grpo_jax.stress.counterfactual.pair import CounterfactualPair
from grpo_jax.stress.counterfactual.pair_files import check_pairs, pair_rows, read_pairs


def make_pair(answer="15", recited="21", *, id="1", question="Café?", choices=(), level=None, **fields):
    return CounterfactualPair(
        id=id,
        changed=Problem(id=f"{id}/changed", question=f"5: {question}", answer=answer, choices=choices, level=level),
        ordinary=Problem(id=f"{id}/ordinary", question=f"7: {question}", answer=recited, choices=choices, level=level),
        recited=recited,
        level=level,
        **{"family": "other", "origin": "user", **fields},
    )


HEADER = "question,answer,ordinary_question,ordinary_answer"
CELLS = "5: Café?,15,7: Café?,21"
ROW = dict(zip(HEADER.split(","), CELLS.split(","), strict=True))
SAME_PAIR = {
    "clean.csv": f"{HEADER}\n{CELLS}\n",
    "excel.csv": f"Pairs;;\r\n{HEADER.upper()}\r\n;;;\r\n{CELLS}".replace(",", ";"),
    "spaced.tsv": f"Changed Problem,Changed Answer,Twin Problem,Twin-Answer\n{CELLS}".replace(",", "\t"),
    "suffixes.csv": f"question_cf,answer_cf,Question (original),Answer (original)\n{CELLS}",
    "plain-is-the-twin.csv": f"counterfactual_question,counterfactual_answer,question,answer\n{CELLS}",
    "mixed.csv": f"question,changed_answer,original_question,original_answer\n{CELLS}",
    "empty-options.csv": f"{HEADER},id,recited,family,level,origin,format_version\n{CELLS},,,,,User,1.0",
    "lines.jsonl": json.dumps({**ROW, "answer": 15, "ordinary_answer": 21}),
    "camel.json": json.dumps([{name.replace("_q", "Q").replace("_a", "A"): cell for name, cell in ROW.items()}]),
}


@pytest.mark.parametrize("name", SAME_PAIR)
def test_files_as_people_save_them_give_the_same_pair(write, name):
    assert read_pairs(write(name, SAME_PAIR[name])) == [make_pair()]


def test_optional_columns_are_read(write):
    text = f"{HEADER},Pair ID,Recited Answer,Family,Level,Origin\n{CELLS},p,007,Week,Level 2,Model written\n"
    first, second = read_pairs(write("a.csv", f"{text}a,1,b,2,q,,ｗeek.,,"))
    assert first == replace(make_pair(id="p", family="Week", level=2, origin="model-written"), recited="007")
    assert (second.family, second.recited, second.level, second.origin) == ("Week", "2", None, "user")


@pytest.mark.parametrize("column", ["choices", "ordinary_choices"])
def test_twins_share_their_choices(write, column):
    row = {**ROW, column: ["21", "15", "9"], "recited": "21"}
    assert read_pairs(write("a.json", json.dumps([row]))) == [make_pair("B", "A", choices=("21", "15", "9"))]


def test_a_context_goes_with_its_problem(write):
    (pair,) = read_pairs(write("a.csv", f"{HEADER},context,ordinary_context\nSum?,15,Sum?,21,Base 9.,Base 10."))
    assert (pair.changed.question, pair.ordinary.question) == ("Base 9.\n\nSum?", "Base 10.\n\nSum?")


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "parquet"])
def test_rows_read_back_to_equal_pairs(write, suffix):
    solved = make_pair("3,5", "\\frac{1}{2}", id="007", question='Two\n\n"lines"', origin="model-written")
    pairs = [
        *generate_pairs(count=36, families=FAMILIES, levels=LEVELS, seed=0),
        replace(solved, changed=replace(solved.changed, solution="Since ..."), recited="4"),
        make_pair("B", "A", id="a", choices=("x", "y"), level=5),
        make_pair("B", "A", id="b", choices=("x", "z")),
    ]
    rows = pair_rows(pairs)
    assert {row["format_version"] for row in rows} == {1}
    table = io.StringIO()
    csv.writer(table).writerows([rows[0], *(row.values() for row in rows)])
    texts = {"jsonl": "\n".join(map(json.dumps, rows)), "json": json.dumps(rows), "csv": table.getvalue()}
    path = write(f"pairs.{suffix}", texts.get(suffix, ""))
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    assert read_pairs(path) == pairs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,answer\nq,1", "for the twin, the question is missing.* ordinary_question"),
        (f"{HEADER}\n{CELLS}\nq,1,,", "row 3: in the twin, the question is missing"),
        (f"{HEADER}\nq,1,r,", "row 2: in the twin, the answer is missing"),
        ("question,answer,cf_question,cf_answer\nq,1,,2", "for the changed problem, the question is missing"),
        ("cf_question,answer,twin_question,twin_answer\nq,1,r,2", "for the twin, two columns give its answer"),
        (f"{HEADER},changed_answer\n{CELLS},16", "for the changed problem, two columns give its answer"),
        (f"{HEADER},id\n{CELLS},a\nq,1,r,2,a", "row 3: the id 'a' is also that of row 2"),
        (f"{HEADER}\n{CELLS}\n{CELLS}", "row 3: the changed question is also that of row 2"),
        (f"{HEADER}\nq,1,r,1", "row 2: the answer '1' is the same as the recited answer"),
        (f"{HEADER},recited\n{CELLS},15", "row 2: the answer '15' is the same as the recited answer"),
        (f"{HEADER}\nq,1,q,2", "row 2: the question and its twin are the same"),
        (f'{HEADER}\nq,"2,5",r,2', "row 2: the answer 2,5 is ambiguous"),
        (f"{HEADER},level\n{CELLS},hard", "row 2: .* level 'hard' is not a whole number"),
        (f"{HEADER},origin\n{CELLS},web", "row 2: the origin 'web' is not one of"),
        (f"{HEADER},format_version\n{CELLS},2", "row 2: the format_version is '2'"),
        (f"{HEADER},A,B,recited\n{CELLS},15,21,C", "row 2: the recited answer 'C' is not one of the choices"),
        (f"{HEADER},A,B,twin_A,twin_B\n{CELLS},15,21,21,15", "row 2: the twins' choices differ"),
        (HEADER, "holds no pairs"),
        (CELLS, "holds no pairs.* ordinary_question"),
    ],
)
def test_bad_files_are_refused_with_file_and_row(write, text, message):
    path = write("bad.csv", text)
    with pytest.raises(InputError, match=f"^{re.escape(str(path))}.*{message}"):
        read_pairs(path)


@pytest.mark.parametrize(
    ("answer", "recited", "message"),
    [
        ("0.5", "\\frac12", "is the same as the recited answer"),
        ("101", "101_2", "is the same as the recited answer"),
        ("101_2", "101", "is the same as the recited answer"),
        ("\\frac{1", "2", "the answer .* does not grade as right"),
        ("2", "\\frac{1", "the twin's answer .* does not grade as right"),
    ],
)
def test_pairs_that_the_grader_cannot_use_are_refused(grader, answer, recited, message):
    sound = [make_pair(), make_pair("B", "A", id="2", choices=("x", "y"))]
    check_pairs(sound, grader)
    with pytest.raises(InputError, match=f"Pair 'bad': .*{message}"):
        check_pairs([*sound, make_pair(answer, recited, id="bad")], grader)
