import json

import pytest

from grpo_jax import Problem
from grpo_jax.data.prompts import PromptConfig
from grpo_jax.grading.grader import Grader
from grpo_jax.grading.verifier import answer_text, grade_replies
from tests import runs

BARE = PromptConfig(reply_start="The answer is", answer_format="bare")


def write_problems(path, rows):
    path.write_text("".join(json.dumps({"id": id, "question": q, "answer": a}) + "\n" for id, q, a in rows))
    return path


@pytest.mark.parametrize("hardware", ["hardware.slots=3", "hardware.devices=1", "hardware.devices=4"])
def test_ten_problems_with_only_the_last_right_score_a_tenth(hardware, command, says_seven, tmp_path, undrawn):
    test = write_problems(
        tmp_path / "test.jsonl", [(f"p{n}", "?" * (10 - n), "7" if n == 9 else "1") for n in range(10)]
    )
    data = ["data=files", f"data.test={test}", "prompt.instruction=''", "prompt.answer_format=bare"]
    command("evaluate", f"model.path={says_seven}", f"run_dir={tmp_path}", "sampling.max_new_tokens=4", hardware, *data)
    assert runs.report(tmp_path)["accuracy"]["base"]["value"] == pytest.approx(0.1)
    predictions = runs.rows(tmp_path, "predictions", "base")
    assert [(row["id"], row["response"], row["correct"]) for row in predictions] == [
        (f"p{n}", "7", n == 9) for n in range(10)
    ]


def test_a_long_prompt_is_named_and_left_out_of_training_but_scored(audited, refused, tmp_path):
    problems = write_problems(tmp_path / "all.jsonl", [("short", "Why?", "1"), ("wordy", "Why? " * 40, "1")])
    data = ["data=files", f"data.train={problems}", f"data.test={problems}", "data.train_size=2", "data.test_size=2"]
    data.append("study.allow_leakage=true")
    output = audited(*data, "sampling.max_prompt_tokens=100")
    assert "1 train prompts are over 100 tokens and are not trained on: wordy" in output
    assert {row["id"] for row in runs.rows(tmp_path / "run", "samples")} == {"short"}
    assert [row["id"] for row in runs.rows(tmp_path / "run", "predictions")] == ["short", "wordy"]
    assert "context of 8192: wordy" in refused(*data, "sampling.max_new_tokens=8100")


@pytest.mark.parametrize(
    ("completion", "finished", "correct", "lenient"),
    [
        (" 12.", True, True, True),
        (" 12", True, True, True),
        (" 12", False, False, True),
        (" 13.", True, False, False),
        (" 11 or 12.", True, False, None),
        (" not 5 but 12.", True, False, False),
        (" 5} \\boxed{12", True, False, None),
    ],
)
def test_a_bare_answer_is_the_whole_finished_completion(completion, finished, correct, lenient):
    problem = Problem(id="1", question="5 + 7?", answer="12")
    with Grader() as grader:
        (grade,) = grade_replies(grader, [BARE.reply_start + completion], [problem], [finished], BARE)
    assert grade.correct == correct and lenient in (None, grade.lenient)


@pytest.mark.parametrize(
    "prompt", [BARE, PromptConfig(), PromptConfig(reply_start="So"), PromptConfig(reply_start="So \\boxed{")]
)
def test_the_answer_that_sft_teaches_is_graded_right(prompt):
    problem = Problem(id="1", question="Half?", answer="\\frac{1}{2}")
    with Grader() as grader:
        assert grade_replies(grader, [prompt.reply_start + answer_text(problem, prompt)], [problem], [True], prompt)[
            0
        ].correct


def test_several_samples_a_problem_are_recorded(command, small_run, tmp_path, undrawn):
    command("evaluate", *small_run, "evaluation.samples=4", "evaluation.temperature=1")
    predictions = runs.rows(tmp_path / "run", "predictions", "base")
    assert [row["sample"] for row in predictions] == [0, 1, 2, 3] * 4
    assert len({row["response"] for row in predictions}) > 12


def test_sft_on_sampled_answers_keeps_only_the_teachers_right_ones(audited, says_seven, tmp_path):
    problems = write_problems(tmp_path / "all.jsonl", [("a", "3 + 4?", "7"), ("b", "3 + 5?", "8")])
    data = ["data=files", f"data.train={problems}", f"data.test={problems}", "data.train_size=2", "data.test_size=2"]
    sft = ["study.algorithms=[sft]", "sft.targets=sampled", f"sft.teacher={says_seven}", "prompt.answer_format=bare"]
    audited(*data, *sft, "train.steps=20", "study.allow_leakage=true")
    predictions = runs.rows(tmp_path / "run", "predictions", "sft-standard")
    assert [(row["response"], row["cut_off"]) for row in predictions] == [("7", False)] * 2
