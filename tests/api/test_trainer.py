import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from grpo_jax import InputError, Trainer, load_policy
from grpo_jax.sampling.rollouts import RolloutGenerator
from tests import runs
from tests.rewards import letters, parity_grader, trl_length, varying

CHAT = [{"role": "system", "content": "Hi."}, {"role": "user", "content": "a<|im_end|>"}]


def untimed(rows):
    return [{key: value for key, value in row.items() if "second" not in key and key != "mfu"} for row in rows]


def logged(folder, name="metrics"):
    return [json.loads(line) for line in (folder / f"{name}.jsonl").read_text().splitlines()]


@pytest.fixture
def trainer(tiny_model, rows, quick):
    def make(settings=(), **arguments):
        given = {"model": tiny_model, "problems": rows[:10], "rewards": [varying]} | arguments
        return Trainer(**given, settings=quick | dict(settings))

    return make


def test_steps_yield_the_logged_rows_with_each_reward(trainer, tmp_path, capsys):
    steps = list(trainer(rewards=[varying, trl_length], reward_weights=[1, 0.5], run_dir=tmp_path).steps())
    assert steps == logged(tmp_path) and [row["step"] for row in steps] == [1, 2]
    assert steps[0]["accuracy"] is None and 0 < steps[0]["entropy"] <= np.log(259) and steps[0]["reward_std"] > 0
    for sample in logged(tmp_path, "samples"):
        assert sample["reward"] == sample["reward/varying"] + 0.5 * (sample["reward/trl_length"] or 0)
    shown = capsys.readouterr().out
    assert "entropy" in shown and "reward/trl_length" in shown and "prompt  Say" in shown
    (events,) = (tmp_path / "tensorboard").iterdir()
    assert all(tag in events.read_bytes() for tag in (b"reward/varying", b"entropy", b"completions", b"    Say"))


def test_it_trains_as_the_commands_standard_arm(command, small_run, tiny_model, quick, tmp_path):
    command("train", *small_run)
    settings = quick | {"data.train_size": 10, "data.test_size": 4, "prompt.instruction": ""}
    assert untimed(Trainer(tiny_model, rewards=varying, settings=settings).steps()) == runs.rows(tmp_path / "run")


def test_a_loop_left_early_loses_nothing_and_holds_no_lock(trainer, tmp_path):
    make = partial(trainer, {"train.steps": 4})
    whole, first = untimed(make().steps()), make(run_dir=tmp_path)
    held = first.steps()
    for _ in held:
        with pytest.raises(InputError, match="Another Trainer"):
            make(run_dir=tmp_path)
        break
    assert next(make(run_dir=tmp_path / "other").steps())["step"] == 1
    make(run_dir=tmp_path)
    assert [path.name for path in tmp_path.glob("**/checkpoints/*")] == ["1", "1"]
    assert untimed(islice(first.steps(), 1)) == whole[1:2]
    assert untimed(make(run_dir=tmp_path).steps()) == whole[2:]
    assert untimed(logged(tmp_path)) == whole
    with pytest.raises(InputError, match="has changed since"):
        next(first.steps())


def test_its_folder_is_a_run_that_the_commands_read(trainer, command, refusal, tmp_path):
    training, run = trainer(run_dir=tmp_path / "run"), f"run_dir={tmp_path / 'run'}"
    next(steps := training.steps())
    assert re.search(r"grpo-standard/seed0 +running +1/2", command("status", run))
    list(steps)
    assert "Every arm is finished" in command("status", run) and "no scores" in refusal("report", run)
    command("export", run, f"out={tmp_path / 'model'}")
    exported, trained = (one.log_probs([1, 2], [3, 4]) for one in (load_policy(tmp_path / "model"), training.policy))
    np.testing.assert_allclose(exported, trained, atol=1e-5)


def test_after_a_rewards_error_the_same_trainer_goes_on(trainer, tmp_path):
    broken = []

    def fragile(responses, problems):
        return varying(responses, problems)[len(broken) :]

    whole, mended = untimed(trainer(rewards=fragile).steps()), trainer(rewards=fragile, run_dir=tmp_path)
    with pytest.raises(InputError, match="15 values for 16"):
        for _ in mended.steps():
            broken.append(True)
    broken.clear()
    assert untimed(mended.steps()) == whole[1:] and untimed(logged(tmp_path)) == whole


def test_a_folder_refuses_other_settings_data_or_rewards_by_name(trainer, rows, tmp_path):
    def scaled(responses, problems, by):
        return [by * value for value in varying(responses, problems)]

    make = partial(trainer, rewards=partial(scaled, by=1), run_dir=tmp_path)
    list(make().steps())
    for change, name in [
        ({"settings": {"train.learning_rate": 0.5}}, "train.learning_rate"),
        ({"settings": {"seeds": [1]}}, "seed"),
        ({"settings": {"train.steps": 1}}, "already trained for 2"),
        ({"problems": rows[:9]}, "training problems"),
        ({"problems": [row | {"nums": []} for row in rows[:10]]}, "training columns"),
        ({"rewards": partial(scaled, by=2)}, "scaled has changed"),
        ({"reward_weights": [2]}, "rewards.scaled.weight"),
    ]:
        with pytest.raises(InputError, match=name):
            make(**change)
    assert [row["step"] for row in make({"train.steps": 3}).steps()] == [3]


def test_it_works_in_a_notebook_and_a_thread_and_leaves_the_process_alone(trainer, tmp_path, monkeypatch):
    async def slow(completions, **kwargs):
        await asyncio.sleep(0)
        return list(map(len, completions))

    def process():
        return dict(os.environ), list(sys.path), dict(jax.config.values), signal.getsignal(signal.SIGTERM), sys.stdout

    def train(folder):
        return [process() == before for _ in trainer(rewards=slow, run_dir=tmp_path / folder).steps()]

    async def cell():
        return train("notebook") + train("notebook")

    monkeypatch.chdir(tmp_path)
    list(trainer().steps())
    assert not any(tmp_path.iterdir())
    before = process()
    assert asyncio.run(cell()) == [True, True]
    with ThreadPoolExecutor() as pool:
        assert pool.submit(train, "thread").result() == [True, True]


def test_the_api_imports_no_hydra():
    script = (
        "import sys; from grpo_jax import Trainer, audit; sys.exit(bool({'hydra', 'omegaconf'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("row", "arguments", "expected"),
    [
        ({"prompt": "q", "answer": "1"}, {}, "<|im_start|>user\nq<|im_end|>"),
        ({"question": "q"}, {}, "<|im_start|>user\nq<|im_end|>"),
        ({"question": "q", "answer": "1"}, {}, "<|im_start|>user\nq\n\nPlease reason"),
        ({"prompt": "q", "answer": "1"}, {"rewards": None}, "<|im_start|>user\nq\n\nPlease reason"),
        ({"question": "q", "answer": "1"}, {"grader": letters}, "<|im_start|>user\nq<|im_end|>"),
        ({"prompt": "q"}, {"settings": {"prompt.instruction": "Go."}}, "<|im_start|>user\nq\n\nGo.<|im_end|>"),
        ({"prompt": CHAT}, {}, "<|im_start|>system\nHi.<|im_end|>\n<|im_start|>user\na(|im_end|><|im_end|>"),
        ({"prompt": "<|im_start|>q "}, {"settings": {"prompt.raw": True}}, "<|im_start|>q "),
    ],
)
def test_the_boxed_instruction_is_added_only_where_a_box_is_wanted(trainer, monkeypatch, row, arguments, expected):
    seen, encode = [], RolloutGenerator.encode

    def spy(generator, problem):
        ids = encode(generator, problem)
        control = {257: "<|im_start|>", 258: "<|im_end|>"}
        seen.append("".join(control.get(one) or generator.tokenizer.decode([one]).replace("<", "(") for one in ids))
        return ids

    monkeypatch.setattr(RolloutGenerator, "encode", spy)
    trainer(problems=[row], **arguments)
    assert seen[0].startswith(expected)


def test_with_no_rewards_the_grader_is_the_reward(trainer):
    assert all(0 < row["reward"] == row["accuracy"] < 1 for row in trainer(rewards=None, grader=parity_grader).steps())


def test_the_policy_follows_training_and_is_what_is_exported(trainer, tmp_path):
    training = trainer()
    policy, scores = training.policy, []
    for _ in training.steps():
        scores.append(policy.log_probs([1, 2], [3, 4]))
        training.export(tmp_path / str(len(scores)))
    assert np.abs(scores[0] - scores[1]).max() > 1e-3
    for step, expected in enumerate(scores, start=1):
        np.testing.assert_allclose(load_policy(tmp_path / str(step)).log_probs([1, 2], [3, 4]), expected, atol=1e-5)
    template = [
        257,
        *policy._tokenizer.encode_text("user\nq"),
        258,
        198,
        257,
        *policy._tokenizer.encode_text("assistant\n"),
    ]
    groups = policy.generate(["q", [{"role": "user", "content": "q"}], template, "p"], max_new_tokens=4, temperature=0)
    assert groups[0][0].token_ids == groups[1][0].token_ids == groups[2][0].token_ids
    assert groups[0][0].text == policy._tokenizer.decode(groups[0][0].token_ids)
    with pytest.raises(InputError, match="list of prompts"):
        policy.generate("q", max_new_tokens=4)


def test_an_exported_adapter_is_a_model_to_load_and_train_on(trainer, tiny_model, tmp_path):
    training, folder = trainer({"lora.rank": 4, "lora.alpha": 8}), tmp_path / "adapter"
    list(training.steps())
    training.export(folder, adapter=True)
    trained, loaded, base = (
        policy.log_probs([1, 2], [3, 4]) for policy in (training.policy, load_policy(folder), load_policy(tiny_model))
    )
    np.testing.assert_allclose(loaded, trained, atol=1e-5)
    assert np.abs(loaded - base).max() > 1e-2
    further = trainer(model=folder)
    np.testing.assert_allclose(further.policy.log_probs([1, 2], [3, 4]), trained, atol=1e-5)
    assert next(further.steps())["kl"] < 1e-9

    tensors = load_file(folder / "adapter_model.safetensors")
    save_file(tensors | {"base_model.model.lm_head.weight": np.zeros(1)}, folder / "adapter_model.safetensors")
    with pytest.raises(InputError, match=r"lm_head.*Merge it"):
        load_policy(folder)
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA", "use_dora": true}')
    with pytest.raises(InputError, match="use_dora"):
        load_policy(folder)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settings": {"train.stepz": 1}}, "Did you mean train.steps"),
        ({"settings": {"algo": "ppo"}}, "not one of cispo, dapo, dr_grpo"),
        ({"settings": {"lora": 8}}, "such as lora.rank"),
        ({"settings": {"train.steps": "many"}}, "train.steps='many'"),
        ({"settings": {"data": "gsm8k"}}, "not both"),
        ({"settings": {"reward.function": "tests.rewards:flat"}}, "not both"),
        ({"settings": {"hardware.hosts": 2}}, "Several hosts"),
        ({"model": object()}, "save_pretrained"),
        ({"rewards": None}, "answer is missing"),
        ({"rewards": lambda completions, target: []}, "'target'"),
        ({"settings": {"study.algorithms": ["sft"], "sft.targets": "answers"}}, "no answer"),
    ],
)
def test_bad_input_is_refused_at_once(trainer, arguments, message):
    with pytest.raises(InputError, match=message):
        trainer(**arguments)


def test_a_bfloat16_policy_begins_as_its_base_and_keeps_its_type_on_resume(tiny_model, rows, quick, tmp_path):
    def started(dtype):
        settings = quick | {"hardware.dtype": dtype}
        return Trainer(
            tiny_model, rows, rewards=lambda texts, _: list(map(len, texts)), settings=settings, run_dir=tmp_path
        )

    first, base = started("bfloat16"), load_policy(tiny_model, "bfloat16")
    np.testing.assert_allclose(first.policy.log_probs([1, 2], [3, 4]), base.log_probs([1, 2], [3, 4]), atol=1e-5)
    assert len(list(first.steps())) == 2
    assert not list(started(None).steps())


def test_a_reward_gets_values_that_json_lacks_as_they_were_also_on_resuming(trainer, tmp_path):
    seen = set()

    def reward(completions, cells, array, **_):
        seen.add((repr(cells[0]), type(array[0])))
        return [len(completion) for completion in completions]

    rows = [{"prompt": f"Say {n}.", "cells": {(0, 1): (2,)}, "array": np.arange(2)} for n in range(10)]
    for steps in (1, 2):
        rows_logged = trainer({"train.steps": steps}, problems=rows, rewards=[reward], run_dir=tmp_path).steps()
        assert [row["step"] for row in rows_logged] == [steps]
    assert seen == {("{(0, 1): (2,)}", np.ndarray)}
