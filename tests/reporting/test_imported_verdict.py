"""What models trained elsewhere need for a whole verdict: curves, leakage, grading and copies."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from grpo_jax import cross_fitted_gap, load_problems
from grpo_jax.runs.arm_dir import ResultDir
from grpo_jax.runs.records import TrainingStats
from grpo_jax.runs.run_dir import RunDir
from tests.runs import report

BOTH = ("predictions.standard=standard.csv", "predictions.oracle=oracle.csv")


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch, undrawn):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def audit(command):
    def run(*arguments, run_dir="out"):
        command("report", f"run_dir={run_dir}", *arguments)
        return report(Path(run_dir))

    return run


def save(name, rows):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)


def marks(right, count=10, **more):
    return [{"id": n, "correct": int(n < right), **more} for n in range(count)]


def sums(numbers):
    return [{"question": f"What is {n} + 11?", "answer": n + 11} for n in numbers]


def curve_of(found, arm="external-oracle"):
    return {point["step"]: round(point["value"], 6) for point in found["arms"][arm]["curve"]}


def result_of(arm="external-oracle"):
    return RunDir(Path("out")).arm(arm, 0).read_result()


def test_checkpoints_predictions_can_end_in_no_gap(audit):
    save("base.csv", marks(160, 400))
    for seed in range(3):
        save(f"standard{seed}.csv", marks(260 + seed, 400))
        for step in (100, 200, 300):
            save(f"seed{seed}/checkpoint-{step}/scored at {seed}.csv", marks(260 + seed, 400))
    found = audit(
        "predictions.base=base.csv",
        "predictions.standard=[standard0.csv,standard1.csv,standard2.csv]",
        f"predictions.oracle=[{','.join(f'seed{seed}/checkpoint-STEP/*.csv' for seed in range(3))}]",
        *("predictions.standard_steps=300", "predictions.prompts_per_step=8", "predictions.oracle_problems=400"),
        "predictions.constant_learning_rate=1e-6",
    )
    assert found["verdict"]["external"]["label"] == "no gap"
    assert found["config"]["train"] == {"prompts_per_step": 8}
    assert result_of().effort.learning_rates == {100: 1e-6, 200: 1e-6, 300: 1e-6}


@pytest.mark.parametrize(
    "arguments",
    [
        ["predictions.oracle=step-STEP.csv"],
        ["predictions.oracle=steps.csv"],
        ["predictions.oracle=oracle.csv", "predictions.oracle_curve=step-STEP.csv", "predictions.oracle_steps=100"],
        ["predictions.oracle=oracle.csv", "predictions.oracle_curve=[steps.csv]", "predictions.oracle_steps=100"],
    ],
)
def test_each_way_to_give_a_curve_stores_the_same_and_invents_nothing(audit, arguments):
    right = {0: 1, 9: 3, 50: 5, 100: 8}
    for step in right:
        save(f"step-{step}.csv", marks(right[step]))
    save("steps.csv", [row for step in reversed(right) for row in marks(right[step], step=step)])
    save("standard.csv", marks(4))
    save("oracle.csv", marks(8))
    assert curve_of(audit(BOTH[0], *arguments)) == {9: 0.3, 50: 0.5, 100: 0.8}
    unknown = dict.fromkeys(("problems", "updates", "tokens", "seconds", "peak_learning_rate"))
    assert result_of().effort == TrainingStats(steps=100, learning_rates={}, **unknown)
    assert result_of("external-standard").effort is None


def test_a_step_that_one_seed_lacks_is_left_out_and_named(audit):
    for name in ("a-1", "a-2", "a-3", "b-1", "b-3", "standard"):
        save(f"{name}.csv", marks(5))
    found = audit(BOTH[0], "predictions.oracle=[a-STEP.csv,b-STEP.csv]")
    assert list(curve_of(found)) == [1, 3]
    assert any(note.endswith("not every seed has: 2.") for note in found["notes"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["predictions.oracle_curve=at-STEP.csv"], "Add predictions.oracle_steps=N"),
        (["predictions.oracle_curve=at-STEP.csv", "predictions.oracle_steps=4"], "is of step 5, after the last"),
        (["predictions.oracle_curve=at-5.csv", "predictions.oracle_steps=9"], "at-5.csv does not say its step"),
        (["predictions.oracle_curve=[at-5.csv,short-5.csv]"], "one entry for each of the 1"),
        (
            ["predictions.oracle_curve=short-STEP.csv", "predictions.oracle_steps=9"],
            "short-5.csv (step 5) is cut short",
        ),
        (["predictions.oracle_curve=none-STEP.csv"], "finds no file"),
        (["predictions.oracle=*-STEP.csv"], "finds both at-5.csv and short-5.csv for step 5"),
        (["predictions.oracle=at-STEP.csv", "predictions.oracle_steps=9"], "ends at step 5"),
        (["predictions.oracle_steps=0"], "must be a positive number"),
        (["data.train=train.csv"], "hold no questions"),
        (["data.test=train.csv"], "train.csv does not hold the problems that the predictions answer"),
        (["predictions.regrade=true"], "standard.csv has no responses"),
        (["predictions.oracle=replies.csv"], "replies.csv has no correct column, and all files need the same grader"),
        (["predictions.oracle=replies.csv", "predictions.standard=replies.csv"], "no gold answer for id '0'"),
        (["prompt.answer_format=bare"], "graded already"),
    ],
)
def test_what_cannot_be_used_is_refused_with_its_cure(refusal, arguments, cause):
    for name in ("standard", "oracle", "at-5"):
        save(f"{name}.csv", marks(5))
    save("short-5.csv", marks(5, 9))
    save("train.csv", sums(range(3)))
    save("replies.csv", [{"id": n, "response": "7"} for n in range(10)])
    assert cause in refusal("report", "run_dir=out", *BOTH, *arguments)
    assert not Path("out").exists()


@pytest.mark.parametrize("test_file", [None, "with ids", "without ids"])
def test_a_train_file_gives_the_leakage(audit, test_file):
    test = sums(range(10))
    save("train.csv", [test[2], {"question": "Please compute 7 + 11.", "answer": 18}, *sums(range(20, 25))])
    save("test.csv", [{"id": n} | row for n, row in enumerate(test)][::-1] if test_file == "with ids" else test)
    for name, right in (("standard", 4), ("oracle", 8)):
        questions = [{} if test_file else {"question": row["question"]} for row in test]
        save(f"{name}.csv", [row | question for row, question in zip(marks(right), questions, strict=True)])
    found = audit(
        *BOTH, "data.train=train.csv", "predictions.standard_steps=5", *["data.test=test.csv"] * bool(test_file)
    )
    assert [(one["test_id"], one["kind"]) for one in found["leakage"]["repeats"]] == [("2", "exact"), ("7", "near")]
    assert result_of("external-standard").effort.problems == 7


def test_a_test_file_that_is_out_of_step_is_refused(refusal):
    save("test.csv", [{"id": n} | row for n, row in enumerate(sums(range(1, 11)))])
    for name in ("standard", "oracle"):
        save(f"{name}.csv", [row | {"gold": row["id"] + 11} for row in marks(4)])
    assert "most gold answers differ" in refusal("report", "run_dir=out", *BOTH, "data.test=test.csv")


REPLIES = [("\\boxed{11}", "stop"), ("The answer is 12.", "stop"), ("\\boxed{0}", "stop"), ("Let me", "length")]


@pytest.mark.parametrize(
    ("layout", "arguments"),
    [
        (lambda n, row, text, end: {"id": n, "response": text, "gold": row["answer"], "finish_reason": end}, []),
        (lambda n, row, text, end: {"id": n, "Response": text, "truncated": end == "length"}, ["data.test=test.csv"]),
        (lambda n, row, text, end: row | {"responses": [text] * 2, "finish_reason": [{"type": end}] * 2}, []),
        (
            lambda n, row, text, end: {
                "prompt": [{"role": "user", "content": row["question"]}],
                "completion": [{"role": "assistant", "content": text}],
                "ground_truth": f"Add them.\n#### {row['answer']}",
                "answer": text,
                "stop_reason": {"stop": "end_turn", "length": "max_tokens"}[end],
            },
            [],
        ),
        (
            lambda n, row, text, end: row | {"id": n, "output": text, "correct": 1, "cut_off": end == "length"},
            ["predictions.regrade=true"],
        ),
    ],
)
def test_responses_are_graded_strictly_and_leniently(audit, layout, arguments):
    test = sums(range(4))
    save("test.csv", test)
    save("standard.jsonl", [layout(n, row, *REPLIES[n]) for n, row in enumerate(test)])
    save("oracle.jsonl", [layout(n, row, f"\\boxed{{{row['answer']}}}", "stop") for n, row in enumerate(test)])
    found = audit("predictions.standard=standard.jsonl", "predictions.oracle=oracle.jsonl", *arguments)
    arm = found["arms"]["external-standard"]
    assert (found["opg"]["external"]["value"], arm["lenient"]["value"], arm["cut_off"]) == (0.75, 0.5, 0.25)


def test_answers_in_another_form_are_pointed_out_and_can_be_graded(audit):
    for name in ("standard", "oracle"):
        save(f"{name}.csv", [row | {"response": row["answer"]} for row in sums(range(4))])
    assert any("prompt.answer_format" in note for note in audit(*BOTH)["notes"])
    assert audit(*BOTH, "prompt.answer_format=bare", run_dir="bare")["accuracy"]["external-oracle"]["value"] == 1


def test_the_models_own_answers_are_not_taken_for_gold(refusal, audit):
    for name, answer in (("standard", 1), ("oracle", 2)):
        save(f"{name}.csv", marks(4, answer=answer, response=f"\\boxed{{{answer}}}"))
    assert "not the gold ones" in refusal("report", "run_dir=out", *BOTH, "predictions.regrade=true")
    audit(*BOTH)
    assert {problem.answer for problem in RunDir(Path("out")).read_problems("test")} == {""}


def test_a_number_among_choices_is_not_guessed_to_be_text_or_place(refusal):
    save("keys.jsonl", [{"question": "Which is even?", "choices": ["1", "2", "3"], "answer": 1, "response": "B"}])
    files = ("predictions.standard=keys.jsonl", "predictions.oracle=keys.jsonl")
    assert "the right choice's letter" in refusal("report", "run_dir=out", *files)


def test_the_users_grader_grades_the_curve_too_and_reads_the_rows_columns(audit):
    Path("word_lengths.py").write_text(
        "def fits(completions, length, **_):\n    return [len(c) == n for c, n in zip(completions, length)]\n"
    )
    for name, word in (("standard", "a"), ("oracle-1", "a"), ("oracle-2", "bb")):
        save(f"{name}.jsonl", [{"id": n, "length": 1 + (n > 0), "completion": word} for n in range(4)])
    found = audit(
        "predictions.standard=standard.jsonl",
        "predictions.oracle=oracle-STEP.jsonl",
        "grading.function=word_lengths:fits",
    )
    assert curve_of(found) == {1: 0.25, 2: 0.75}
    assert found["arms"]["external-oracle"]["lenient"] is None


COPIES = {
    "repeated ids": lambda n, copy: {"id": n},
    "repeated ids and questions": lambda n, copy: {"id": n, "question": f"What is {n} + 1?"},
    "no ids": lambda n, copy: {"question": f"What is {n} + 1?"},
    "new ids": lambda n, copy: {"id": f"{n}#{copy}", "question": f"What is {n} + 1?", "answer": n + 1},
}


@pytest.mark.parametrize("form", COPIES)
@pytest.mark.parametrize("copies", [[4] * 12, [2, 4, 6] * 4], ids=["equal", "unequal"])
def test_copies_of_a_problem_are_one_problem(audit, form, copies):
    def interval(counts, run_dir):
        for name, right in (("standard", range(5)), ("oracle", range(2, 10))):
            rows = [(n, copy) for copy in range(6) for n, count in enumerate(counts) if copy < count]
            save(f"{name}.csv", [COPIES[form](n, copy) | {"correct": n in right} for n, copy in rows])
        found = audit(*BOTH, run_dir=run_dir)
        return found["problems"], *(found["opg"]["external"][key] for key in ("value", "low", "high"))

    assert interval(copies, "many") == pytest.approx(interval([1] * 12, "one"))


@pytest.mark.parametrize(
    "columns", [lambda n: {"question": "Which is odd?", "choices": ["2", str(2 * n + 1)]}, lambda n: {"prompt": "cot"}]
)
def test_a_shared_stem_or_template_makes_no_copies(audit, columns):
    save("marks.jsonl", [row | columns(row["id"]) for row in marks(4)])
    assert audit("predictions.standard=marks.jsonl", "predictions.oracle=marks.jsonl")["problems"] == 10


def test_a_runs_own_records_bring_their_curve_effort_and_questions(audit, make_run):
    run_dir = make_run(problems=10, seeds=(0,))
    folders = {role: RunDir(run_dir).arm(f"grpo-{role}", 0).path for role in ("standard", "oracle")}
    audit(*(f"predictions.{role}={folder}/predictions.jsonl" for role, folder in folders.items()))
    original = ResultDir(folders["oracle"]).read_result()
    assert replace(result_of(), scoring=original.scoring) == original
    assert RunDir(Path("out")).read_problems("test") == RunDir(run_dir).read_problems("test")


def test_more_can_be_said_of_predictions_that_were_imported_before(audit, refusal):
    for name in ("standard", "oracle", "at-5"):
        save(f"{name}.csv", marks(5))
    audit(*BOTH)
    assert list(curve_of(audit(*BOTH, "predictions.oracle_curve=at-STEP.csv", "predictions.oracle_steps=9"))) == [5, 9]
    more = audit(BOTH[0], "predictions.oracle=[oracle.csv,at-5.csv]", "predictions.base=standard.csv")
    assert (more["arms"]["external-oracle"]["seeds"], "base" in more["arms"]) == ([0, 1], True)
    assert "already holds a different run" in refusal("report", "run_dir=out", *BOTH)
    assert "only with prediction files" in refusal("report", "run_dir=out", "data.train=train.csv")


MODELS = "predictions.crossfit=[m0.csv,m1.csv,m2.csv,m3.csv]"
HALVES = "predictions.halves=[h0.csv,h1.csv,h2.csv,h3.csv]"


def save_crossfit(ids, seen):
    """Each model is right on most of the half that it saw, and on some of the other. Returns the gap."""
    scores = np.random.default_rng(0).random(seen.shape) < np.where(seen, 0.9, 0.5)
    for model, right in enumerate(scores):
        save(f"m{model}.csv", [{"id": key, "correct": one} for key, one in zip(ids, right, strict=True)][::-1])
    gap = cross_fitted_gap(scores, seen)
    return pytest.approx([gap.value, gap.low, gap.high])


def gap_of(found):
    return [found["crossfit"]["external"][key] for key in ("value", "low", "high")]


@pytest.fixture
def own_halves():
    """Two splits of a pool of 20, in files without ids."""
    pool, first, second = sums(range(20)), np.arange(20) % 2 == 0, np.arange(20) < 10
    seen = np.array([first, ~first, second, ~second])
    save("pool.csv", pool)
    for model, half in enumerate(seen):
        save(f"h{model}.csv", [row for row, inside in zip(pool, half, strict=True) if inside])
    return save_crossfit(range(20), seen)


def test_cross_fitted_models_are_read_with_their_training_files(audit, command, own_halves):
    for model in range(4):
        save(f"m{model}-5.csv", marks(10, 20))
    curves = f"predictions.crossfit_curve=[{','.join(f'm{model}-STEP.csv' for model in range(4))}]"
    more = ("predictions.crossfit_steps=10", "predictions.prompts_per_step=2")
    found = audit(MODELS, HALVES, "data.test=pool.csv", curves, *more)
    assert gap_of(found) == own_halves
    assert [point["passes"] for point in found["crossfit"]["external"]["curve"]] == [1, 2]
    command("report", "run_dir=table", "runs=[out]")
    (row,) = csv.DictReader(Path("table/table.csv").read_text().splitlines())
    assert (row["Seeds"], row["Cross-fitted gap"]) == ("2", f"{100 * gap_of(found)[0]:.2f}")


def test_cross_fitted_models_are_read_into_the_folder_that_wrote_their_halves(audit, command, small_run):
    command("train", *small_run, "study=crossfit", "seeds=[10,2]", "splits_only=true", "run_dir=out")
    ids = [problem.id for problem in load_problems("out/splits/test.jsonl")]
    halves = [load_problems(f"out/splits/crossfit-{seed}-{half}.jsonl") for seed in (2, 10) for half in "ab"]
    expected = save_crossfit(ids, np.array([np.isin(ids, [problem.id for problem in half]) for half in halves]))
    assert gap_of(audit(MODELS)) == expected
    assert gap_of(audit(MODELS, "predictions.halves=out", run_dir="elsewhere")) == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Set predictions.halves"),
        ([HALVES], "Add the pool as data.test"),
        (["predictions.crossfit=[m0.csv]"], "two files for each split"),
        (["predictions.halves=[h0.csv,h1.csv]"], "each of the 4 models"),
        (["predictions.halves=[h0.csv,h2.csv,h1.csv,h3.csv]", "data.test=pool.csv"], "not opposite halves"),
        (["predictions.oracle_steps=5"], "read only without predictions.crossfit"),
    ],
)
def test_halves_that_cannot_be_known_are_refused(refusal, own_halves, arguments, cause):
    assert cause in refusal("report", "run_dir=out", MODELS, *arguments)
    assert not Path("out").exists()
