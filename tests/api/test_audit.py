import json
import runpy
import sys
from functools import partial
from pathlib import Path

import datasets
import pytest

from grpo_jax import InputError, Trainer, audit, load_problems
from grpo_jax.cli.main import main
from tests import runs
from tests.rewards import parity_grader, trl_length, varying

ROOT = Path(__file__).parents[2]


@pytest.fixture
def study(tiny_model, rows, quick, tmp_path):
    def run(settings=(), **arguments):
        given = {"train": rows[:10], "test": rows[10:], "grader": parity_grader, "run_dir": tmp_path / "run"}
        return audit(tiny_model, **given | arguments, settings=quick | {"study": "single"} | dict(settings))

    return run


def test_python_and_the_command_give_the_same_records_by_the_users_grader(
    study, tiny_model, rows, quick, write, tmp_path, monkeypatch
):
    train, test = datasets.Dataset.from_list(rows[:10]), rows[10:]
    report = study({"study": "opg"}, train=train, rewards=[varying, trl_length], reward_weights=[1, 0.5])
    assert report == runs.report(tmp_path / "run")
    files = [
        f"data.{name}={write(f'{name}.json', json.dumps(part))}"
        for name, part in (("train", rows[:10]), ("test", test))
    ]
    arguments = [f"{key}={value}" for key, value in quick.items()]
    arguments += [f"model.path={tiny_model}", "data=files", *files, f"run_dir={tmp_path / 'command'}"]
    arguments += ["reward.function=[tests.rewards:varying,tests.rewards:trl_length]", "reward.weights=[1,0.5]"]
    monkeypatch.setattr(sys, "argv", ["grpo-jax", "train", *arguments, "grading.function=tests.rewards:parity_grader"])
    main()
    problems = load_problems(tmp_path / "run" / "problems" / "test.jsonl")
    for arm in ("base", "grpo-standard", "grpo-oracle"):
        records = runs.rows(tmp_path / "run", "predictions", arm)
        assert records == runs.rows(tmp_path / "command", "predictions", arm)
        assert [one["correct"] for one in records] == parity_grader([one["response"] for one in records], problems)
        assert report["arms"][arm]["lenient"] is None
    runs.assert_same_arm(tmp_path / "run", tmp_path / "command", tiny_model, "grpo-oracle")


def test_an_edited_grader_or_a_changed_test_column_is_refused(study, rows):
    def longer(responses, problems, than):
        return [len(response) > than for response in responses]

    study(grader=partial(longer, than=2))
    with pytest.raises(InputError, match="grader longer has changed"):
        study(grader=partial(longer, than=3))
    with pytest.raises(InputError, match="columns"):
        study(grader=partial(longer, than=2), test=[row | {"nums": []} for row in rows[10:]])


def test_a_reward_with_the_built_in_grader_says_so_once(study, rows, capsys):
    answered = [row | {"answer": "1"} for row in rows]
    report = study({"prompt.instruction": ""}, train=answered[:10], test=answered[10:], rewards=varying, grader=None)
    assert " ".join(capsys.readouterr().out.split()).count("still the built-in grader's") == 1
    assert "still the built-in grader's" in json.dumps(report)


@pytest.mark.parametrize(
    ("answer", "grader", "right"),
    [("1", lambda texts, problems: [True] * len(texts), 4), ("1", parity_grader, 0), ("", parity_grader, 0)],
)
def test_the_users_grader_scores_the_pairs_if_it_goes_by_answers(study, rows, tmp_path, answer, grader, right):
    answered = [row | {"answer": answer} for row in rows]
    settings = {"study": "counterfactual", "counterfactual.pairs": 2, "counterfactual.sft_control": not answer}
    report = study(settings, train=answered[:10], test=answered[10:], grader=grader)
    assert any("built-in grader scores the counterfactual" in note for note in report["notes"]) == (not right)
    for arm in ("base", "grpo-standard"):
        records = runs.rows(tmp_path / "run", "sets/counterfactual/predictions", arm)
        assert (len(records), sum(record["correct"] for record in records)) == (4, right)


def test_a_run_from_before_columns_and_chats_were_kept_goes_on(study, rows, tmp_path, capsys):
    chats = [
        row | {"prompt": [{"role": "system", "content": "Hi."}, {"role": "user", "content": row["prompt"]}]}
        for row in rows
    ]
    as_read_then = [{"question": f"Hi.\n\n{row['prompt']}"} for row in rows]

    def run(rows, steps, folder):
        answered = [row | {"answer": "1"} for row in rows]
        settings = {"prompt.instruction": "", "train.steps": steps, "reward.function": "tests.rewards:varying"}
        study(settings, train=answered[:10], test=answered[10:], grader=None, run_dir=tmp_path / folder)

    run(as_read_then, 1, "run")
    runs.backdate(tmp_path / "run")
    run(chats, 2, "run")
    run(chats, 3, "run")
    assert "the problems that it stored" in capsys.readouterr().out
    run(as_read_then, 3, "whole")
    assert runs.rows(tmp_path / "run") == runs.rows(tmp_path / "whole")


def test_the_countdown_example_trains_and_its_rewards_tell_right_from_wrong(tiny_model, quick):
    example = runpy.run_path(str(ROOT / "examples" / "countdown.py"))
    replies = [[{"role": "assistant", "content": text}] for text in ("2 + 3 - 1 = 4", "4", "1 + 3", "1+2+3")]
    assert example["right"](replies, nums=[[1, 2, 3]] * 4, goal=[4] * 4) == [1, 0, 0, 0]
    assert example["begins_with_a_sum"](replies) == [1, 0, 1, 1]
    metrics = next(Trainer(tiny_model, example["train"], **example["task"] | {"settings": quick}).steps())
    assert metrics["reward/right"] == metrics["accuracy"] == 0


def test_the_console_command_lists_its_commands_and_refuses_others(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["grpo-jax"])
    main()
    assert "evaluate" in capsys.readouterr().out
    monkeypatch.setattr(sys, "argv", ["grpo-jax", "api"])
    with pytest.raises(SystemExit, match="no command 'api'"):
        main()
