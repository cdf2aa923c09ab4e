import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_jax.data.boxes import last_box
from grpo_jax.grading.extraction import unboxed_answer

balanced = st.recursive(
    st.sampled_from(["1", "x", "+", r"\frac", r"\{", r"\}", r"\\", " "]),
    lambda inner: st.lists(inner, max_size=3).map(lambda parts: "{" + "".join(parts) + "}"),
)
debris = st.lists(st.sampled_from(["{", "}", r"\boxed{", r"\fbox{3}", "so ", "$", "\n"])).map("".join)


@pytest.mark.parametrize(
    ("response", "box"),
    [
        ("we have 7 apples", None),
        (r"\boxed{7", None),
        (r"\boxed{3} and then \boxed{7", "3"),
        (r"\boxed{3 and then \boxed{7}", "7"),
        (r"\boxed{\frac{1}{2}}", r"\frac{1}{2}"),
        (r"\boxed{\left\{ 1 \right.}", r"\left\{ 1 \right."),
        (r"$\boxed {17}$", "17"),
        (r"$\boxed 2$", "2"),
        (r"\boxed{}", ""),
    ],
)
def test_the_box_that_closes_last_is_taken(response, box):
    assert last_box(response) == box


@given(debris, balanced)
def test_nothing_before_the_last_box_changes_it(before, content):
    assert last_box(f"{before} \\boxed{{{content}}}.") == content.strip()


@pytest.mark.parametrize(
    ("response", "numeric", "answer"),
    [
        ("3 and 4 make 7 apples.", True, "7"),
        ("She owes -$1,200.50.", True, "-$1,200.50"),
        ("So 10-3", True, "3"),
        ("The answer is 85.\nCheck: 85 - 38 = 47", True, "85"),
        ("The answer is 47 + 38 = 85", True, "85"),
        ("No idea.", True, ""),
        ("The answer is B because of the dose.", False, "B"),
        (r"Thus $2\sqrt{3}$ it is.", False, r"2\sqrt{3}"),
    ],
)
def test_without_a_box_one_final_answer_is_guessed(response, numeric, answer):
    assert unboxed_answer(response, numeric=numeric) == answer


@pytest.mark.parametrize("piece", [r"\boxed{", "{", r"\boxed ", " ", "$", r"\(", "1,", "answer is "])
def test_a_response_stuck_in_a_loop_is_read_quickly(piece):
    response = piece * 100_000
    start = time.process_time()
    last_box(response), unboxed_answer(response, numeric=True), unboxed_answer(response, numeric=False)
    assert time.process_time() - start < 2
