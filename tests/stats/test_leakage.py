from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_jax.data.problem import Problem
from grpo_jax.data.splits import DataConfig, load_splits
from grpo_jax.stats.leakage import find_repeats

STORY = (
    "A baker has 1,200 rolls and sells 35 of them every hour from a stall on the left. How many remain after 4 hours?"
)


def problem(question, answer="7", choices=()):
    return Problem(id=question[:20], question=question, answer=answer, choices=choices)


def kinds(first, second):
    return [repeat.kind for repeat in find_repeats([first], [second]) + find_repeats([second], [first])]


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("What is 47 + 38?", "what  is 47 + 38?\n", "exact"),
        ("What is 47 + 38?", "Compute $47+38$.", "near"),
        (r"Simplify $\left(\dfrac{14}{2}\right)$.", r"Simplify \(\frac{14}{2}\)", "near"),
        (STORY, STORY.replace("1,200", "1200") + " Give a whole number.", "near"),
    ],
)
def test_repeats_are_found_through_layout_and_added_words(first, second, kind):
    assert kinds(problem(first), problem(second)) == [kind, kind]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("What is 47 + 38?", "What is 47 + 39?"),
        ("What is 47 + 38?", "What is 38 + 47?"),
        ("What is 2 + 2?", "What is 2 * 2?"),
        ("What is the square of -6?", "What is the square of 6?"),
        ("What is 4.5 + 1?", "What is 45 + 1?"),
        (
            "In the secret table, which digit belongs to the word walrus?",
            "In the secret table, which digit belongs to the word otter?",
        ),
        (STORY, STORY.replace("35", "36")),
        (STORY, STORY.replace("left", "right")),
        ("?", "..."),
    ],
)
def test_a_template_with_another_number_or_key_word_is_no_repeat_even_with_the_same_answer(first, second):
    assert kinds(problem(first), problem(second)) == []


def test_an_added_word_that_changes_the_answer_makes_another_problem():
    assert kinds(problem(STORY, "1060"), problem(STORY.replace("remain", "do not remain"), "140")) == []


@pytest.mark.parametrize(
    ("choices", "answer", "kind"),
    [(("Lung", "Liver"), "B", "exact"), (("Skin", "Liver", "Bone"), "B", "near"), (("Skin", "Bone"), "A", "stem")],
)
def test_choices_decide_whether_a_shared_stem_is_a_leak(choices, answer, kind):
    stem = "Name the largest organ here:"
    assert kinds(problem(stem, "A", ("Liver", "Lung")), problem(stem, answer, choices)) == [kind, kind]


@given(st.lists(st.text(max_size=30), max_size=8))
def test_a_split_repeats_all_of_itself(questions):
    problems = list(map(problem, questions))
    assert [(r.test, r.kind) for r in find_repeats(problems, problems)] == [(p, "exact") for p in problems]


@pytest.mark.parametrize(("name", "same_question"), [("math", 2), ("headqa", 17), ("gsm8k", 0)])
def test_the_known_repeats_of_real_benchmarks_are_found(real_data, name, same_question):
    splits = load_splits(DataConfig(name=name, path=str(real_data / name)), None)
    repeats = find_repeats(splits.train, splits.test)
    found = Counter("".join(r.test.question.split()) == "".join(r.train.question.split()) for r in repeats)
    assert found[True] == same_question
    assert found[False] < len(splits.test) / 100
