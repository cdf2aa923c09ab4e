import re
from collections import Counter
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_jax.data.problem import Problem
from grpo_jax.data.splits import DataConfig, load_splits
from grpo_jax.data.subsequences import WordTree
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


ASKED = [
    ("A jug holds 9 cups. Ben pours 2. How many are left?", "7"),
    ("What is 5+6?", "11"),
    (r"Give the least $x$ with \[x^2 = 16\]", "-4"),
    ("Name the longest bone", "femur"),
]
OTHERS = [("A jug holds 9 cups. Ben pours 3. How many are left?", "6"), ("Name the strongest bone", "femur")]
WRAPPERS = [
    "{}",
    "You have 2 tries, so take care. Show each line.\n\n{}\n\nThat is all.",
    '{} Go slowly and put the result after "####".',
    "Q: What is 1+1?\nA: 2\n\nQ: {}\nA:",
]


def wrapped(asked, *wrappers):
    return [problem(wrappers[n % len(wrappers)].format(question), answer) for n, (question, answer) in enumerate(asked)]


@pytest.mark.parametrize("of_test", WRAPPERS)
@pytest.mark.parametrize("of_train", WRAPPERS)
def test_an_instruction_round_either_split_hides_no_repeat_and_makes_none(of_train, of_test):
    train, test = wrapped(ASKED, of_train), wrapped(OTHERS + ASKED, of_test)
    assert [(r.test, r.train, r.kind) for r in find_repeats(train, test)] == [
        (*pair, "exact") for pair in zip(test[2:], train, strict=True)
    ]


@pytest.mark.parametrize(
    ("of_train", "of_test"),
    [
        (WRAPPERS, ["{}"]),
        (["here is one more for you to try on your own {} and good luck to you with it"], ["{}"]),
        (
            ["Think hard. Be brief.\n{}", "{}\nExplain each step."],
            ["{}\nExplain each step.", "Think hard. Be brief.\n{}"],
        ),
    ],
)
def test_nor_do_several_instructions_or_one_with_no_punctuation(of_train, of_test):
    asked = [(f"{n} hens lay {n + 1} eggs each, so how many eggs is that?", str(n * n + n)) for n in range(40)]
    train, test = wrapped(asked[:30], *of_train), wrapped(asked[20:], *of_test)
    assert [repeat.test for repeat in find_repeats(train, test)] == test[:10]
    assert [repeat.test for repeat in find_repeats(test, train)] == train[20:]


def test_a_near_repeat_is_found_inside_an_instruction_whichever_way_its_answer_is_written():
    train = wrapped([(STORY, "1,060"), *OTHERS], WRAPPERS[1])
    assert [repeat.kind for repeat in find_repeats(train, [problem(f"{STORY} Be exact.", "1060.0")])] == ["near"]


def test_an_instruction_that_changes_the_answer_makes_other_problems():
    train = wrapped([("What is 5+6?", "13"), ("What is 7+7?", "16")], "Work in base 8. {}")
    assert find_repeats(train, wrapped(ASKED, "{}")) == []


def test_the_shared_sentences_of_a_template_are_no_instruction():
    colours = ("red", "blue", "green")
    cases = [f"The hat is {a}. The cup is {b}. The pen is {c}. Is it so?" for a, b, c in product(colours, repeat=3)]
    assert find_repeats([problem(text) for text in cases[::2]], [problem(text) for text in cases[1::2]]) == []


@given(st.sets(st.text("abc", min_size=1, max_size=8), min_size=1), st.text("abc", max_size=9), st.integers(1, 9))
def test_the_tree_finds_just_what_trying_every_text_would(texts, words, least):
    expected = [text for text in texts if len(text) >= least and re.search(".*".join(text), words)]
    found = WordTree(list(map(tuple, texts))).within(tuple(words), least)
    assert sorted(map("".join, found)) == sorted(expected)


def tanks(numbers, wrapper="{q}"):
    """All have one answer, and every third ends in no punctuation."""
    texts = ((n, f"A tank holds {n + 7} litres. It loses {n}. Say what is left{'.' * bool(n % 3)}") for n in numbers)
    return [problem(wrapper.format(q=text, n=1000 + 13 * n, part=n / 4)) for n, text in texts]


@pytest.mark.parametrize(
    "wrapper",
    [
        "{q} Think for {n} tokens.",
        "Problem {n}. {q}",
        "{n}. {q}",
        "Sheet {part}:\n{q}\nBe brief. You have {n:,} seconds.",
    ],
)
def test_an_instruction_with_a_changing_number_hides_no_repeat_and_makes_none(wrapper):
    train, test = tanks(range(200), wrapper), tanks(range(150, 250))
    assert [(r.test, r.train) for r in find_repeats(train, test)] == list(zip(test, train[150:], strict=False))
    assert [repeat.test for repeat in find_repeats(test, train)] == train[150:]


def test_nor_does_the_numbering_of_both_splits():
    train, test = tanks(range(40), "Problem {n}. {q}"), tanks(range(30, 60), "Problem {part}. {q}")
    assert [repeat.test for repeat in find_repeats(train, test)] == test[:10]


def test_templates_with_only_their_last_sentence_in_common_are_no_repeats():
    train = [problem(f"Ann has {n} hens. How many sheds does the farm have?") for n in range(30)]
    test = [problem(f"Bo has {n} cows. How many sheds does the farm have?") for n in range(30)]
    assert find_repeats(train, test) == []
