import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError
from grpo_jax.runs import store
from grpo_jax.runs.arm_dir import ResultDir
from grpo_jax.runs.identity import problems_fingerprint
from grpo_jax.runs.records import FORMAT_VERSION, ArmEntry, ArmResult, Manifest, Record, ScoringSetup, TrainingStats
from grpo_jax.runs.run_dir import RunDir

PROBLEMS = [Problem(id=f"00{i}", question=f"Line\u2028{i}?", answer="B", choices=("x", "y")) for i in range(3)]
RUN = Manifest(
    study="opg",
    model="tiny",
    benchmark="files",
    arms=(ArmEntry(name="grpo-oracle", algorithm="grpo", role="oracle", seeds=(0, 1)),),
    command=("python", "-m", "grpo_jax.train"),
    config={"data": {"test_size": None}},
)


def records(step, response="7"):
    return [
        Record(set="test", step=step, id=p.id, sample=0, response=response, gold="7", correct=True) for p in PROBLEMS
    ]


RESULT = ArmResult(
    scoring=ScoringSetup(
        problems="abc", problem_count=3, samples=1, prompt={}, decoding={"temperature": 0}, grader="math"
    ),
    effort=TrainingStats(
        problems=3, steps=4, updates=4, tokens=9, seconds=1, peak_learning_rate=1, learning_rates={2: 1.0}
    ),
    predictions=records(4),
    curve=records(2),
)


def test_a_run_and_its_problems_read_back_as_written(tmp_path):
    RunDir(tmp_path).write_manifest(RUN, [], PROBLEMS)
    assert RunDir(tmp_path).read_manifest() == RUN
    assert RunDir(tmp_path).read_problems("test") == PROBLEMS
    assert RunDir(tmp_path).read_problems("train") == []


def test_a_seed_is_finished_once_its_result_is_written(tmp_path):
    folder = RunDir(tmp_path).arm("grpo-oracle", 1).path
    assert folder == tmp_path / "arms/grpo-oracle/seed1"
    assert not ResultDir(folder).is_finished
    ResultDir(folder).write_result(RESULT)
    assert ResultDir(folder).is_finished
    assert ResultDir(folder).read_result() == RESULT


@given(st.text(st.characters()))
def test_any_response_reads_back_unchanged(tmp_path_factory, response):
    path = tmp_path_factory.getbasetemp() / "records.jsonl"
    store.write_lines(path, records(0, response))
    assert store.read_records(path) == records(0, response)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("predictions.jsonl", lambda lines: lines[:-1], "cut short: it has 2 of 3"),
        ("predictions.jsonl", lambda lines: [*lines[:-1], lines[-1][:20]], "line 3 is cut short"),
        ("predictions.jsonl", lambda lines: [*lines[:-1], lines[0]], "line 3: id '000', sample 0, repeats line 1"),
        ("predictions.jsonl", lambda lines: [*lines, lines[0].replace("000", "x")], "does not match result.json"),
        ("predictions.jsonl", lambda lines: [lines[0].replace("true", '"maybe"')], "line 1: correct"),
        ("curve.jsonl", lambda lines: [], "at step 2 is cut short"),
        ("result.json", lambda lines: ["[]"], "not a JSON object"),
    ],
)
def test_damaged_files_are_named_with_the_cause(tmp_path, name, damage, cause):
    ResultDir(tmp_path).write_result(RESULT)
    path = tmp_path / name
    path.write_text("\n".join(damage(path.read_text().splitlines())))
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        ResultDir(tmp_path).read_result()


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match=r"run\.json has format version.*Upgrade"):
        RunDir(tmp_path).read_manifest()


def test_a_folder_with_no_run_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        RunDir(tmp_path).read_manifest()


def test_the_fingerprint_follows_the_problems_but_not_their_order():
    assert problems_fingerprint(PROBLEMS) == problems_fingerprint(PROBLEMS[::-1])
    changed = [replace(PROBLEMS[0], answer="A"), *PROBLEMS[1:]]
    assert problems_fingerprint(PROBLEMS) != problems_fingerprint(changed)
