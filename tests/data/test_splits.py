import json
import re
from collections import Counter

import pytest

from grpo_jax.data.splits import DataConfig, load_splits
from grpo_jax.errors import InputError
from grpo_jax.stats.leakage import find_repeats

GSM8K_ROW = {"question": "Two boxes of 600?", "answer": "2 * 600 = <<2*600=1200>>1200\n#### 1,200"}


def load(grader=None, with_train=True, **keys):
    return load_splits(DataConfig(**keys), grader, with_train=with_train)


def jsonl(rows):
    return "\n".join(map(json.dumps, rows))


@pytest.fixture
def files(write):
    def table(split):
        rows = [{"question": f"{split} {n}", "answer": n, "level": n % 5 + 1} for n in range(20)]
        return str(write(f"{split}.jsonl", jsonl(rows)))

    return {"name": "files", "train": table("train"), "test": table("test")}


def test_arithmetic_answers_and_solutions_are_right_at_every_level(grader):
    splits = load(name="arithmetic", levels=(0, 1, 2, 3, 4, 5), train_size=600, test_size=60)
    assert Counter(problem.level for problem in splits.test) == dict.fromkeys(range(6), 10)
    for problem in splits.train:
        assert eval(problem.question.removeprefix("What is ").removesuffix("?")) == int(problem.answer) >= 0
        assert all(eval(left) == int(right) for left, right in re.findall(r"(\d+ . \d+) = (\d+)", problem.solution))
    assert all(result.correct for result in grader.grade([p.solution for p in splits.train], splits.train))


def test_no_arithmetic_problem_is_another_turned_round():
    splits = load(name="arithmetic", levels=(1, 2), train_size=8000, test_size=190)
    problems = splits.train + splits.test
    assert len({tuple(sorted(re.findall(r"\d+|[+-]", problem.question))) for problem in problems}) == 8190
    assert len({problem.id for problem in problems}) == 8190
    easiest = load(name="arithmetic", levels=(0,), train_size=280, test_size=8)
    problems = [*problems, *easiest.train, *easiest.test]
    assert len({tuple(sorted(re.findall(r"\d+|[+-]", problem.question))) for problem in problems}) == 8190 + 288


@pytest.mark.parametrize("name", ["arithmetic", "memorisation"])
def test_a_generated_test_split_depends_on_the_seed_and_not_on_train(name):
    test = load(name=name).test
    assert test == load(name=name, train_size=7).test == load(name=name, with_train=False).test
    assert test != load(name=name, seed=1).test


def test_memorisation_has_balanced_answers_and_no_word_twice():
    splits = load(name="memorisation", train_size=24, test_size=60)
    options = {problem: re.findall(r"\w+(?=,| or|\.)", problem.question) for problem in splits.train + splits.test}
    assert Counter(options[problem].index(problem.answer) for problem in splits.test) == {0: 20, 1: 20, 2: 20}
    assert len({word for words in options.values() for word in words}) == 3 * 84


def test_subsets_are_nested_and_keep_their_ids(files):
    small, large, whole = (set(load(**files, train_size=size).train) for size in (5, 10, None))
    assert len(small) == 5 and small < large < whole


def test_levels_filter_both_splits(files):
    splits = load(**files, levels=(2, 4))
    assert {problem.level for problem in splits.train + splits.test} == {2, 4}


def test_a_leak_replaces_train_problems_and_keeps_ids_unique(files):
    train = load(**files, leak=0.5).train
    assert len({problem.id for problem in train}) == len(train) == 20
    assert sum(problem.question.startswith("test") for problem in train) == 10


def test_a_full_leak_makes_the_splits_the_same(files):
    splits = load(**files, leak=1.0)
    assert splits.train == splits.test


def test_a_train_file_is_needed_only_for_training(files):
    assert len(load(name="files", test=files["test"], with_train=False).test) == 20
    with pytest.raises(InputError, match=r"needs data\.train"):
        load(name="files", test=files["test"])


def test_ungradable_answers_in_a_users_file_are_refused_by_row(grader, write):
    path = str(write("a.csv", "question,answer\nq,\\frac{1}{2\nq,2\nq,$$\n"))
    with pytest.raises(InputError, match=r"a\.csv, rows 2, 4:"):
        load(grader, name="files", test=path, with_train=False)


def test_an_answer_has_to_be_gradable_only_in_the_form_that_is_graded(grader, write):
    config = DataConfig(name="files", test=str(write("a.csv", "input,target\nClose { [,] }\n")))
    assert load_splits(config, grader, with_train=False, answer_format="tags").test[0].answer == "] }"
    with pytest.raises(InputError, match="not graded right"):
        load_splits(config, grader, with_train=False)


def test_each_splits_column_map_is_plain_data(files, write):
    test = write("b.csv", "idx,Passage,Problem,GT,topic\n4,It rains.,Is it wet?,yes,weather")
    assert load(**files | {"test": str(test)}).columns == {
        "train": {"question": ["question"], "answer": ["answer"], "level": ["level"]},
        "test": {"id": ["idx"], "context": ["Passage"], "question": ["Problem"], "answer": ["GT"]},
    }
    assert load(name="arithmetic").columns == {}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"name": "maths"}, "not one of"),
        ({"name": "gsm8k", "levels": (1,)}, "does not read data.levels"),
        ({"name": "gsm8k", "train": "a.csv"}, "does not read data.train"),
        ({"name": "arithmetic", "path": "."}, "does not read data.path"),
        ({"name": "files"}, "needs data.test"),
        ({"name": "gsm8k", "first_index": 0}, "does not read data.first_index"),
        ({"name": "arithmetic", "levels": (6,)}, "levels 0 to 5"),
        ({"name": "math", "levels": (0,)}, "levels 1 to 5"),
        ({"name": "arithmetic", "test_size": 0}, "data.test_size"),
        ({"name": "arithmetic", "leak": 1.5}, "from 0 to 1"),
        ({"name": "arithmetic", "leak": 1.0, "train_size": 4}, "train split of 4"),
        ({"name": "arithmetic", "train_size": 9000}, "has 4,095 problems"),
        ({"name": "memorisation", "train_size": 9000}, "Lower data.train_size"),
        ({"name": "gsm8k", "path": "no-such-folder"}, "not a folder"),
    ],
)
def test_impossible_settings_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load(**keys)


def test_the_hub_and_either_local_folder_give_the_same_problems(write, tmp_path, monkeypatch):
    import datasets

    write("gsm8k/test.jsonl", jsonl([GSM8K_ROW]))
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: datasets.Dataset.from_list([GSM8K_ROW]))
    hub, parent, own = (
        load(name="gsm8k", path=path, with_train=False) for path in (None, str(tmp_path), str(tmp_path / "gsm8k"))
    )
    assert hub == parent == own
    assert hub.test[0].solution == "2 * 600 = 1200\nThe answer is \\boxed{1,200}."


def test_a_copy_with_other_columns_is_refused(write, tmp_path):
    write("test.jsonl", jsonl([GSM8K_ROW]))
    with pytest.raises(InputError, match="test row 1: not a row of math"):
        load(name="math", path=str(tmp_path), with_train=False)


def test_deepscaler_loses_its_repeats_before_a_tenth_is_held_out(write, tmp_path):
    rows = [{"problem": f"q {n}", "answer": str(n), "solution": ""} for n in range(31)]
    write("deepscaler/train.jsonl", jsonl([*rows, *rows, {**rows[0], "answer": "9"}]))
    splits = load(name="deepscaler", path=str(tmp_path))
    assert len(splits.test) == 3
    assert sorted(int(problem.answer) for problem in splits.train + splits.test) == list(range(1, 31))
    assert "32 repeated rows, and 1 problems" in splits.notes[0]


@pytest.mark.parametrize(
    ("name", "sizes", "note"),
    [
        ("math", (7498, 5000), "rows 5342, 5344"),
        ("math500", (7498, 500), "rows 5342, 5344"),
        ("gsm8k", (7473, 1319), ""),
        ("headqa", (2589, 2675), "need a picture"),
        ("deepscaler", (878, 97), ""),
    ],
)
def test_every_real_gold_answer_is_gradable_or_reported(grader, real_data, name, sizes, note):
    splits = load(grader, name=name, path=str(real_data / name))
    assert (len(splits.train), len(splits.test)) == sizes
    assert len({problem.id for problem in splits.train + splits.test}) == sum(sizes)
    assert note in " ".join(splits.notes)


@pytest.mark.parametrize("seed", range(3))
def test_deepscalers_held_out_tenth_has_no_near_repeat_and_equal_answers_are_no_dispute(grader, write, tmp_path, seed):
    asked = [(f"{verb} the square of {n}.", n * n) for n in range(19) for verb in ("Find", "Evaluate")]
    asked += [("Halve 1.", "0.5"), ("Halve 1.", "50\\%"), ("Halve 3.", "1.5"), ("Halve 3.", "2")]
    write("train.jsonl", jsonl({"problem": question, "answer": answer, "solution": ""} for question, answer in asked))
    splits = load(grader, name="deepscaler", path=str(tmp_path), seed=seed)
    assert (len(splits.train), len(splits.test), find_repeats(splits.train, splits.test)) == (18, 2, [])
    assert "Halve 1." in {problem.question for problem in splits.train}
    assert splits.test == load(name="deepscaler", path=str(tmp_path), seed=seed).test
    assert splits.notes == [
        "deepscaler: left out 21 repeated rows, and 1 problems whose copies give different answers."
    ]
