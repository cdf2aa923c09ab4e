"""A stress test is one folder and one line. tests/stress/padding is such a folder."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import grpo_jax
from grpo_jax.runs.arm_dir import ArmDir
from grpo_jax.stress import registry
from tests import runs
from tests.stress import padding

WORDS = "padding.words='<Hm>'"
QUESTION = "Does accuracy last when a question is padded?"


@pytest.fixture
def one_line(monkeypatch):
    monkeypatch.setattr(registry, "PACKAGES", [*registry.PACKAGES, "tests.stress.padding"])


def test_it_runs_alone_and_in_an_audit_and_reaches_every_form_of_the_report(one_line, command, small_run, tmp_path):
    run, arms = tmp_path / "run", ["base", "grpo-standard", "grpo-hardened"]
    alone = command("train", *small_run, "study=padding", WORDS)
    report, page = runs.report(run), (run / "report.html").read_text()
    assert list(report["arms"]) == list(report["padding"]["drops"]) == arms
    assert report["config"]["padding"] == {"words": "<Hm>"} and "scorecard" not in report
    assert "Padded with <Hm>" in alone and "Padded with &lt;Hm&gt;" in page
    assert all("grpo-hardened drops by" in text for text in (alone, page))
    assert "figures/padding_drops.pdf" in page and "#123456" in page and (run / "figures/padding_drops.pdf").exists()
    trained_on = grpo_jax.load_problems(run / "splits/padding-hardened.jsonl")
    assert len(trained_on) == 10 and all(problem.question.startswith("<Hm> ") for problem in trained_on)
    records = ArmDir(runs.folder(run, "grpo-hardened")).of_set("padded").read_result().predictions
    assert [(record.set, record.step) for record in records] == [("padded", 2)] * 4

    others = ["counterfactual.pairs=2", "counterfactual.sft_control=false"]
    output = command("train", *small_run, "study=audit", WORDS, *others)
    report = runs.report(run)
    assert output.count("already finished") == len(arms) and "on the padded problems" not in output
    assert {"padding", "counterfactual"} <= report.keys()
    assert list(report["scorecard"])[-1] == "unmoved" and report["scorecard"]["unmoved"]["arms"] == ["grpo-standard"]
    assert QUESTION in output and QUESTION in (run / "report.html").read_text()


def test_it_is_asked_for_its_plan_once(one_line, audited, monkeypatch):
    asked = []
    counting = replace(padding.TEST, plan=lambda *given: asked.append(given) or padding.plan(*given))
    monkeypatch.setattr(padding, "TEST", counting)
    audited("study=padding")
    assert len(asked) == 1


def test_it_takes_models_trained_elsewhere(one_line, command, refusal, small_run, tiny_model, tmp_path, undrawn):
    assert "models.hardened=[M]" in refusal("evaluate", *small_run, "study=padding")
    command("evaluate", *small_run, "study=padding", f"models.hardened=[{tiny_model}]")
    assert list(runs.report(tmp_path / "run")["padding"]["drops"]) == ["base", "external-hardened"]


def test_its_settings_are_checked_like_any_others(one_line, audited, refused):
    assert "Did you mean padding.words?" in refused("study=padding", "padding.word=x")
    empty = ["padding.words=''", "dry_run=true"]
    assert "padding.words is empty" in refused(*empty, "study=padding")
    assert "The padding test is not run" in audited(*empty, "study=audit")


@pytest.mark.parametrize("name", list(registry.stress_tests()))
def test_only_the_registry_names_a_stress_test(name):
    package, test = Path(grpo_jax.__file__).parent, registry.stress_tests()[name]
    words = [name, *(given.key for given in test.given_models if given.by_level), *test.section.figures]
    used = re.compile(rf"""["'./#]({"|".join(words)})\b|\b({"|".join(words)})["'.]\w""")
    files = [file for file in package.rglob("*") if file.suffix in (".py", ".jinja", ".css")]
    outside = [file for file in files if package / "stress" / name not in file.parents]
    assert [file.name for file in outside if used.search(file.read_text(encoding="utf-8"))] == ["registry.py"]
