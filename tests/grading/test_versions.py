import json
import shutil
from pathlib import Path

import pytest

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError
from grpo_jax.grading.grader import GRADER_VERSION, Grader
from grpo_jax.runs.identity import write_identity
from grpo_jax.study.grader_version import version_for

RELEASE = Path(__file__).parents[1] / "releases" / "0.1.0" / "run"
# What release 0.1.0 said, where today's grader says the opposite.
CHANGED = [
    ("17 (marbles)", r"\boxed{17}", False),
    ("12", r"\boxed{12\text{ V}}", False),
    (r"12\text{ m/s}", r"\boxed{12\text{ m}}", True),
    ("36", r"\boxed{\textbf{(B)}\ 36}", False),
    ("3:20", r"\boxed{3/20}", False),
    ("2.5", r"\boxed{t\approx 2.5}", False),
    ("8", r"\boxed{y=3\text{ then }y=8}", True),
    ("8", r"<think>\boxed{8}</think> No idea.", True),
]


def test_the_first_version_keeps_its_verdicts():
    problems = [Problem(id="1", question="", answer=gold) for gold, _, _ in CHANGED]
    responses, old = [response for _, response, _ in CHANGED], [verdict for _, _, verdict in CHANGED]
    with Grader(version="1") as first, Grader() as newest:
        assert [one.correct for one in first.grade(responses, problems)] == old
        assert [not one.correct for one in newest.grade(responses, problems)] == old


def test_an_unknown_version_is_refused():
    with pytest.raises(InputError, match="versions are '1', '2', '3'"):
        Grader(version="0")


def test_a_study_keeps_the_version_that_it_began_with(tmp_path):
    assert version_for(RELEASE) == "1"
    assert version_for(tmp_path / "new") == version_for(None) == GRADER_VERSION


def test_a_trainer_keeps_its_version_once_it_has_stored_work(tmp_path):
    write_identity(tmp_path, "model", {"grader": "1"})
    assert version_for(tmp_path) == GRADER_VERSION
    (tmp_path / "checkpoints" / "1").mkdir(parents=True)
    assert version_for(tmp_path) == "1"


def test_under_the_users_grader_the_pairs_keep_their_version(tmp_path):
    folder = shutil.copytree(RELEASE / "arms" / "base", tmp_path / "arms" / "base") / "seed0"
    stored = json.loads((folder / "arm.json").read_text())["identity"]
    write_identity(folder, "model", stored | {"evaluation": {"grader": "mine, source 0"}})
    assert version_for(tmp_path) == "1"
