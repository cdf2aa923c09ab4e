"""Variants and the cutting of problems, with no model."""

import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_jax.data.benchmarks import gsm8k_as_written
from grpo_jax.data.gold_answers import gsm8k_answer_and_solution
from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError
from grpo_jax.stress.contamination.cutting import LONGEST_REST, cut, cut_twins, writes_rest
from grpo_jax.stress.variants.files import read_variants
from grpo_jax.stress.variants.making import Calculation
from grpo_jax.stress.variants.numerals import look_alike, renumbered
from grpo_jax.stress.variants.word_problems import WordProblem

TEST = [Problem(id=str(n), question=f"What is {n} + 1?", answer=str(n + 1)) for n in (1, 2)]


def drawn(form):
    rng = random.Random(0)
    found = [(numbers(text), answer) for text, answer in filter(None, (form.draw(rng) for _ in range(300)))]
    assert len(set(found)) > 3
    return found


def numbers(text):
    return tuple(int(numeral.replace(",", "")) for numeral in re.findall(r"\d[\d,]*\d|\d", text))


@given(st.integers(2, 10**9), st.randoms())
def test_a_look_alike_has_the_length_and_roundness_of_its_number(number, rng):
    old, new = str(number), str(look_alike(str(number), rng))
    assert (len(new), len(new.rstrip("0"))) == (len(old), len(old.rstrip("0")))


def test_numerals_keep_their_commas_and_decimals_are_whole_numerals():
    assert renumbered("1,200 or 1200, 3.5, 3 and 1,2", {"1,200": 3400, "3": 4}.get) == "3,400 or 1200, 3.5, 4 and 1,2"


def test_a_sum_keeps_a_whole_answer_of_its_sign():
    assert all(answer == a - b >= 0 for (a, b), answer in drawn(Calculation.read("What is 52 - 17?", "35")))
    assert all(answer * b == a for (a, b), answer in drawn(Calculation.read("What is 48 / 6?", "8")))
    assert Calculation.read("What is 52 - 17?", "34") is Calculation.read("What is 52 - 17 in base 9?", "35") is None


def test_a_word_problem_is_computed_again_and_stays_possible():
    text = "A crate has 1,200 plums. Ida bins 140 and shares the rest among 20 jars. How many are in half of the jars?"
    notes = "<<1200-140=1060>> <<1060/20=53>> <<20/2=10>> <<53*10=530>>"
    for (plums, binned, jars), answer in drawn(WordProblem.read(text, "530", notes)):
        assert 2 * answer == plums - binned > 0 and (plums - binned) % jars == jars % 2 == 0


def test_a_number_keeps_within_its_unit_and_a_rate_stays():
    form = WordProblem.read(
        "Ida earns 40 tokens on 6 days a week and saves 25%. How many?", "60", "<<40*6=240>> <<240*.25=60>>"
    )
    assert all(days <= 7 and rate == 25 and 4 * answer == pay * days for (pay, days, rate), answer in drawn(form))


@pytest.mark.parametrize(
    ("text", "answer", "notes"),
    [
        ("Ida has 30 plums, and eats 8. Then she triples them.", "66", "22 are left. <<22*3=66>>"),
        ("Ida has 30 plums, eats 8 and is given 9.", "31", "<<30-8=22>> and 9 more is 31."),
        ("Of 30 plums, 8 are red and 22 are blue. How many are not red?", "22", "<<30-8=22>>"),
        ("Ida has 8 plums and 8 pears.", "16", "<<8+8=16>>"),
        ("Ida rests 7 days a week.", "49", "<<7*7=49>>"),
        ("Ida has 30 plums, and eats 8.", "23", "<<30-8=23>>"),
        ("Ida leaves at 8 am and is back at 11 am.", "3", "<<11-8=3>>"),
        ("Ida has 30 plums.", "30", ""),
    ],
)
def test_a_word_problem_in_doubt_gets_no_variant(text, answer, notes):
    assert WordProblem.read(text, answer, notes) is None


def test_a_good_share_of_gsm8k_can_be_varied(real_data):
    rows = gsm8k_as_written("test", str(real_data)).items()
    forms = [WordProblem.read(text, gsm8k_answer_and_solution(solution)[0], solution) for text, solution in rows]
    assert sum(map(bool, forms)) == 536


def variants_file(write, *rows):
    return str(write("variants.jsonl", "".join(json.dumps({"answer": "9"} | row) + "\n" for row in rows)))


def test_a_users_variants_find_their_originals_by_text_or_id(write):
    rows = [{"original_id": 1}, {"Original Question": " What is 2  + 1?", "original_id": 1}, {"original_id": 7}]
    path, notes = variants_file(write, *({"question": f"Variant {n}?"} | row for n, row in enumerate(rows))), []
    found = read_variants(path, TEST, notes)
    assert {one.id: [each.question for each in made] for one, made in found.items()} == {
        "1": ["Variant 0?"],
        "2": ["Variant 1?"],
    }
    assert "1 variants" in notes[0]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"question": "New?"}, "does not name its original"),
        ({"question": "New?", "original_id": "x"}, "No row"),
        ({"question": "What is 2 + 1?", "original_id": 1}, "is a test problem itself"),
    ],
)
def test_a_file_that_holds_no_variants_is_refused(write, row, words):
    with pytest.raises(InputError, match=words):
        read_variants(variants_file(write, row), TEST, [])


def test_twins_are_cut_before_a_number_that_cannot_be_copied():
    story = "Ida has {} plums and\neats {} of them. How many are left of the {}?"
    first, twin = cut_twins(story.format(30, 18, 30), story.format(50, 27, 50), 0.6)
    assert first == ("Ida has 30 plums and\neats", " 18 of them. How many are left of the 30?")
    assert twin == ("Ida has 50 plums and\neats", " 27 of them. How many are left of the 50?")
    assert cut_twins(story.format(30, 18, 30), story.format(50, 18, 50), 0.6) is None


@given(st.lists(st.text("ab1\n ", min_size=1, max_size=30), max_size=40), st.floats(0.05, 0.95))
def test_a_cut_keeps_the_text_and_only_its_own_rest_finishes_it(words, shown):
    text = " ".join(words)
    if parts := cut(text, shown):
        assert text.startswith(parts.start + parts.rest) and len(parts.rest) <= LONGEST_REST
        assert writes_rest(text.removeprefix(parts.start).replace("\n", " ") + " And so on.", parts.rest)
        assert not writes_rest(parts.rest[:-1], parts.rest)
