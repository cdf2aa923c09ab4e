"""Studies that could only mislead are refused before any work."""

import json
import shutil

import pytest

from grpo_jax import InputError, audit

TRAIN, TEST = (
    [{"question": f"What is {n} times {n + 7}?", "answer": str(n * (n + 7))} for n in numbers]
    for numbers in (range(11, 17), range(21, 25))
)


def test_leakage_is_shown_ahead_and_stops_a_launch_unless_it_is_meant(audited, refused, own_data, tmp_path):
    assert "1 of the 4 test problems repeat" in audited(*own_data(TRAIN + TEST[:1], TEST), "dry_run=true")
    leaked = own_data(TRAIN + TEST, TEST)
    assert "4 of the 4 test problems repeat" in refused(*leaked) and not (tmp_path / "run").exists()
    assert "4 of the 4" in audited(*leaked, "study.allow_leakage=true", "dry_run=true")
    assert "4 of the 4" in audited("data.leak=1", "dry_run=true")


def test_a_launch_shows_and_stores_how_the_files_were_read(audited, own_data, tmp_path):
    train, test = (
        [{"Problem": row["question"], "gt": row["answer"], "topic": "x"} for row in rows] for rows in (TRAIN, TEST)
    )
    printed = audited(*own_data(train, test))
    assert "test: question ← Problem, answer ← gt; not read: topic" in printed
    assert "whose answer is '198':\n  | <|im_start|>user\n  | What is 11 times 18?<|im_end|>" in printed
    stored = json.loads((tmp_path / "run/run.json").read_text())
    assert stored["columns"]["train"] == {"question": ["Problem"], "answer": ["gt"]}


def test_one_model_does_not_count_as_two_seeds(refusal, small_run, tiny_model, write, tmp_path):
    copy = shutil.copytree(tiny_model, tmp_path / "copy")
    for second in (tiny_model, copy):
        assert "is the same model as" in refusal("evaluate", *small_run, f"models.standard=[{tiny_model},{second}]")
    rows = "id,correct\n" + "".join(f"q{n},{n % 2}\n" for n in range(200))
    files = [
        f"predictions.standard=[{write('a.csv', rows)},{write('b.csv', rows)}]",
        f"predictions.oracle={tmp_path}/a.csv",
    ]
    assert "as a copy would" in refusal("report", f"run_dir={tmp_path / 'run'}", *files)
    assert not (tmp_path / "run").exists()


def after_hashes(completions, answer, **_):
    return [float(text.endswith(f"#### {gold}")) for text, gold in zip(completions, answer, strict=True)]


def expression_for_it(completions, answer, **_):
    return [float("*" in text and gold in text) for text, gold in zip(completions, answer, strict=True)]


def in_a_box(completions, answer, **_):
    return [float(f"\\boxed{{{gold}}}" in text) for text, gold in zip(completions, answer, strict=True)]


def brief(completions, **_):
    return [-len(text) for text in completions]


@pytest.mark.parametrize(
    ("reward", "message"),
    [(after_hashes, "answer_format=hashes"), (expression_for_it, "Give a grader"), (in_a_box, None), (brief, None)],
)
def test_a_reward_for_a_task_that_the_grader_cannot_score_is_refused(reward, message, tiny_model, tmp_path):
    def launch(**settings):
        return audit(tiny_model, TRAIN, TEST, rewards=reward, settings={"dry_run": True} | settings, run_dir=tmp_path)

    if message:
        with pytest.raises(InputError, match=message):
            launch()
    assert launch(**{"reward.ignores_answer": bool(message)}) is None
