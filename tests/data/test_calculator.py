import json
from fractions import Fraction

import pytest

from grpo_jax.data.calculator import calculate, calculator_steps
from grpo_jax.data.splits import DataConfig, load_splits
from grpo_jax.errors import InputError
from grpo_jax.stats.leakage import find_repeats


@pytest.mark.parametrize(
    ("expression", "value"),
    [("0.1+.2", Fraction(3, 10)), ("(7-1)/4*2", 3), ("-3++5", 2)]
    + [(text, None) for text in ("1/0", "9**9", "7//2", "2(3)", "()", "...", "x+1", "", "07+1", "1+" * 500 + "1")],
)
def test_arithmetic_is_exact_and_nothing_else_is_computed(expression, value):
    assert calculate(expression) == value


def test_steps_are_distinct_whole_and_right():
    kept = ["<<76+25=101>>", "<<8 / 2=4.0>>", "<<9-4=5>>"]
    left_out = ["<<25+76=101>>", "<<7/2=3.5>>", "<<4-9=-5>>", "<<100+1=101>>", "<<1+2+3=6>>", "<<2*2=5>>", "<<5=5>>"]
    steps = calculator_steps([" ".join(kept), *left_out])
    assert [(step.question, step.answer) for step in steps] == [
        ("What is 76 + 25?", "101"),
        ("What is 8 / 2?", "4"),
        ("What is 9 - 4?", "5"),
    ]


def test_a_copy_that_is_not_gsm8k_is_refused(write):
    path = write("train.jsonl", json.dumps({"problem": "?", "answer": 1}))
    with pytest.raises(InputError, match="not a copy of gsm8k"):
        load_splits(DataConfig(name="gsm8k_steps", path=str(path.parent)), None)


def test_the_real_steps_fall_into_two_halves_that_share_none(real_data, grader):
    splits = load_splits(DataConfig(name="gsm8k_steps", path=str(real_data)), grader)
    assert (len(splits.train), len(splits.test)) == (1281, 1280)
    assert not find_repeats(splits.train, splits.test)
