"""The stress tests' planners, through splits_only=true, which trains nothing."""

import json
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from grpo_jax import load_problems
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.stress.counterfactual.pair_files import read_pairs
from grpo_jax.stress.counterfactual.rewrites import WRITER
from grpo_jax.stress.difficulty.levels import pass_rate_level
from grpo_jax.stress.registry import read_designs

PAIR = {"question": "In base 9, 5 + 5?", "answer": "11", "ordinary_question": "5 + 5?", "ordinary_answer": "10"}
OTHER_PAIR = {"question": "In base 8, 4 + 4?", "answer": "10", "ordinary_question": "4 + 4?", "ordinary_answer": "8"}


def levelled(split, counts):
    """`counts` gives the number of problems by level."""
    levels = Counter(counts).elements()
    return [{"id": f"{split}{n}", "question": f"{split} {n}?", "answer": "1", "level": k} for n, k in enumerate(levels)]


@pytest.fixture
def design(audited, tmp_path):
    def plan(study, *arguments, folder="run"):
        audited(f"study={study}", "splits_only=true", f"run_dir={tmp_path / folder}", *arguments)
        designs = read_designs(RunDir(tmp_path / folder))
        return designs if study in ("audit", "opg") else designs.by_test[study]

    return plan


@pytest.fixture
def split(tmp_path):
    return lambda name: load_problems(tmp_path / "run" / "splits" / f"{name}.jsonl")


@pytest.fixture
def on_a_circle(own_data, tmp_path):
    """Problem n lies at an angle of n degrees. Train has 30 from 0 and 10 from 150; test has every fifth to 145."""
    arguments, rows = ["distribution.clusters=2", "distribution.core_size=10"], {}
    for name, angles in (("train", [*range(30), *range(150, 160)]), ("test", range(0, 150, 5))):
        rows[name] = [{"id": str(angle), "question": f"{name} {angle}?", "answer": "1"} for angle in angles]
        np.save(tmp_path / f"{name}.npy", np.stack([np.cos(np.radians(angles)), np.sin(np.radians(angles))], axis=1))
        arguments.append(f"distribution.{name}_embeddings={tmp_path / name}.npy")
    return [*arguments, *own_data(rows["train"], rows["test"])]


def test_specialists_get_equally_many_problems_of_their_own_level(design, own_data, split, tmp_path):
    data = own_data(levelled("a", {1: 9, 2: 4, 3: 6, None: 2}), levelled("b", {1: 5, 2: 3, 3: 4, None: 1}))
    found = design("difficulty", *data)
    assert (found.levels, found.problems_a_specialist, len(found.labels["dataset"])) == ((1, 2, 3), 4, 12)
    assert Counter(found.labels["dataset"][id] for id in found.balanced) == {1: 3, 2: 3, 3: 3}
    train = load_problems(tmp_path / "train.jsonl")
    for level in found.levels:
        problems = split(f"difficulty-level{level}")
        assert len(set(problems)) == 4 and set(problems) <= {problem for problem in train if problem.level == level}
    assert split("train") == train and not (tmp_path / "run" / "arms").exists()
    assert design("difficulty", *data, folder="again") == found
    design("difficulty", *data, "difficulty.levels=[1,3]")
    assert not (tmp_path / "run/splits/difficulty-level2.jsonl").exists()


@pytest.mark.parametrize(
    ("study", "train", "test", "setting", "message"),
    [
        ("difficulty", {1: 5, 3: 5}, {1: 9, 2: 9, 3: 9}, "", "Level 2 is empty in the train split"),
        ("difficulty", {1: 5, 2: 5}, {1: 30}, "", "Level 2 is empty in the test split"),
        ("difficulty", {1: 5, 2: 3}, {1: 15, 2: 15}, "difficulty.problems=4", "Level 2 is too small in the train"),
        ("difficulty", {None: 10}, {None: 30}, "", "have no levels"),
        ("difficulty", {2: 10}, {2: 30}, "", "Every problem is of level 2"),
        ("distribution", {1: 5, 2: 5}, {1: 12, 2: 12}, "", "bin would be too small"),
        ("distribution", {1: 5, 2: 5}, {1: 20, 2: 20}, "distribution.bin_size=9", "need 45 test problems"),
        ("distribution", {1: 5, 2: 5}, {1: 20, 2: 20}, "distribution.core_size=6", "more than half"),
    ],
)
def test_what_the_data_cannot_support_stops_its_own_study_and_is_left_out_of_an_audit(
    study, train, test, setting, message, design, refused, own_data, encoded, tmp_path
):
    arguments = [*own_data(levelled("a", train), levelled("b", test)), *setting.split(), "counterfactual.pairs=2"]
    assert message in refused(f"study={study}", *arguments)
    assert not (tmp_path / "run").exists()
    designs = design("audit", *arguments)
    assert list(designs.not_run) == [study] and message in designs.not_run[study] and designs.by_test[study] is None


@pytest.mark.parametrize("study", ["counterfactual", "audit"])
def test_a_pair_without_its_twin_is_refused_before_any_work(study, refused, write_rows, tmp_path):
    pairs = write_rows("pairs", [PAIR, OTHER_PAIR | {"ordinary_question": ""}])
    assert "in the twin, the question is missing" in refused(f"study={study}", f"counterfactual.file={pairs}")
    assert not (tmp_path / "run").exists()


def test_saved_pairs_are_read_back_as_they_were(design, write_rows, tmp_path):
    for source in ("counterfactual.pairs=7", f"counterfactual.file={write_rows('pairs', [PAIR, OTHER_PAIR])}"):
        pairs = design("counterfactual", source).pairs
        assert tuple(read_pairs(tmp_path / "run/splits/counterfactual-pairs.jsonl")) == pairs
    assert [pair.recited for pair in pairs] == ["10", "8"]


def test_every_count_of_right_samples_has_a_level():
    assert [pass_rate_level(right, 8) for right in range(9)] == [5, 5, 4, 4, 3, 3, 2, 2, 1]
    assert [pass_rate_level(right, 4) for right in range(5)] == [5, 4, 3, 2, 1]


def test_pass_rates_are_sampled_once(design, own_data, says_seven, monkeypatch):
    train, test = ([row | {"answer": "78"[row["level"] - 1]} for row in levelled(s, {1: 2, 2: 2})] for s in "ab")
    settings = [f"model.path={says_seven}", "prompt.answer_format=bare", *own_data(train, test)]
    settings += ["difficulty.source=pass_rate", "difficulty.levels=[1,5]", "difficulty.samples=4"]
    found = design("difficulty", *settings)
    assert found.labels == {
        "pass_rate": {"b0": 1, "b1": 1, "b2": 5, "b3": 5},
        "dataset": {"b0": 1, "b1": 1, "b2": 2, "b3": 2},
    }
    monkeypatch.delattr("grpo_jax.sampling.sampler.Sampler.generate")
    assert design("difficulty", *settings) == found


def test_the_judges_levels_leave_out_what_it_did_not_label_and_hold_on_resuming(
    design, audited, own_data, judge, tmp_path
):
    def by_parity(_, user):
        number = int(re.search(r"[ab] (\d+)\?", user)[1])
        return "Who knows?" if number == 0 else f"Level: {1 + number % 2}"

    data = [*own_data(levelled("a", {None: 5}), levelled("b", {None: 5})), "difficulty.levels=[1,2]"]
    settings = [*data, "difficulty.source=judge", *judge(by_parity)]
    output = audited("study=difficulty", "splits_only=true", *settings)
    assert "1 test problems have no level from the judge" in output
    found = read_designs(RunDir(tmp_path / "run")).by_test["difficulty"]
    assert (found.labels, found.judge_model) == ({"judge": {"b2": 1, "b4": 1, "b1": 2, "b3": 2}}, "stand-in")
    row = json.loads((tmp_path / "run/splits/difficulty-level2.jsonl").read_text().splitlines()[0])
    assert (row["id"], row["level"], row["level_source"]) == ("a1", 2, "model-labelled")
    judge(lambda *_: "Level: 1")
    assert design("difficulty", *settings) == found


def test_a_source_that_is_only_compared_labels_only_the_test_split(design, own_data, judge):
    asked = []
    endpoint = judge(lambda _, user: asked.append(user) or "Level: 3")
    data = own_data(levelled("a", {1: 3, 2: 3}), levelled("b", {1: 2, 2: 2}))
    found = design("difficulty", *data, "difficulty.compare=[judge]", *endpoint)
    assert (found.source, list(found.labels["judge"].values()), len(asked)) == ("dataset", [3] * 4, 4)


def test_the_judges_rewrites_are_marked_and_too_few_are_refused(design, refused, own_data, judge, tmp_path):
    def script(system, user):
        if system == WRITER:
            return "<rule>A week has [BLANK] days.</rule><ordinary>seven</ordinary><changed>nine</changed>"
        return "\\boxed{B}" if "nine" in user else "\\boxed{A}"

    rows = [row | {"answer": "A", "choices": ["14", "18"]} for row in levelled("b", {None: 3})]
    settings = [*own_data(rows, rows), "counterfactual.rewrite=true", *judge(lambda *_: "<rule>none</rule>")]
    settings.append("study.allow_leakage=true")
    assert "0 passed the checks" in refused("study=counterfactual", *settings)
    judge(script)
    pairs = design("counterfactual", *settings).pairs
    assert [(pair.origin, pair.changed.answer, pair.recited) for pair in pairs] == [("model-written", "B", "A")] * 3
    assert tuple(read_pairs(tmp_path / "run/splits/counterfactual-pairs.jsonl")) == pairs


def test_the_core_lies_around_the_largest_cluster_and_bins_grow_away_from_it(design, on_a_circle, split):
    found = design("distribution", *on_a_circle)
    assert found.core == tuple(map(str, range(10, 20))) == tuple(problem.id for problem in split("distribution-core"))
    assert len(split("distribution-random")) == 10 and split("distribution-random") != split("distribution-core")
    assert [sorted(map(int, ids)) for ids in found.bins] == [list(range(30 * n, 30 * n + 30, 5)) for n in range(5)]
    assert tuple(problem.id for problem in split("distribution-bin5")) == found.bins[4]
    assert found.distance_from_core["75"] == pytest.approx(1 - np.cos(np.radians(75 - 14.5)), abs=1e-5)
    assert found.distance_from_train["120"] == pytest.approx(1 - np.cos(np.radians(30)), abs=1e-5)
    assert (len(found.train_points), len(found.test_points)) == (40, 30)

    found = design(
        "distribution", *on_a_circle, "distribution.cluster=2", "distribution.bins=3", "distribution.bin_size=5"
    )
    assert found.core == tuple(map(str, range(150, 160)))
    assert [(len(ids), ids[0], ids[-1]) for ids in found.bins] == [(5, "145", "125"), (5, "85", "65"), (5, "20", "0")]


def test_a_test_problem_that_repeats_the_core_is_in_no_bin(design, on_a_circle, tmp_path):
    test = tmp_path / "test.jsonl"
    test.write_text(test.read_text().replace("test 15?", "What is TRAIN 15"))
    found = design("distribution", *on_a_circle)
    assert "15" in found.core and {id for ids in found.bins for id in ids} == found.distance_from_core.keys() - {"15"}


def test_a_users_embeddings_follow_their_problems_through_a_draw(design, on_a_circle):
    found = design("distribution", *on_a_circle, "data.train_size=25", "data.test_size=26", "data.seed=3")
    for id, distance in found.distance_from_train.items():
        nearest = min(abs(int(id) - int(other)) for other in found.train_points)
        assert distance == pytest.approx(1 - np.cos(np.radians(nearest)), abs=1e-5)
    assert len(found.distance_from_train) == 26


def test_wrong_embeddings_stop_even_an_audit(refused, on_a_circle, tmp_path):
    arguments = ["study=audit", *on_a_circle]
    np.save(tmp_path / "test.npy", np.ones((29, 2)))
    assert "29 rows for 30 problems" in refused(*arguments)
    np.save(tmp_path / "test.npy", np.ones((30, 3)))
    assert "one model" in refused(*arguments)
    assert not (tmp_path / "run").exists()


def test_a_benchmarks_embeddings_are_tied_to_its_saved_splits(design, refused, tmp_path):
    design("opg", "data.test_size=25", folder="saved")
    settings = ["data.test_size=25"]
    for name, count in (("train", 10), ("test", 25)):
        np.save(tmp_path / f"saved/splits/{name}.npy", np.random.default_rng(count).normal(size=(count, 4)))
        settings.append(f"distribution.{name}_embeddings={tmp_path}/saved/splits/{name}.npy")
    assert len(design("distribution", *settings).core) == 2
    assert "have no embedding" in refused("study=distribution", *settings, "data.seed=1")


def test_problems_are_embedded_once_and_tsne_is_seeded(design, encoded):
    settings = ["data.test_size=25", "distribution.space=tsne"]
    found = design("distribution", *settings)
    assert replace(design("distribution", *settings, "distribution.bins=2"), bins=found.bins) == found
    assert len(encoded) == 35
    assert design("distribution", *settings, folder="again") == found
    for id, point in found.test_points.items():
        nearest = min(np.hypot(*np.subtract(point, other)) for other in found.train_points.values())
        assert found.distance_from_train[id] == pytest.approx(nearest, abs=1e-3)
