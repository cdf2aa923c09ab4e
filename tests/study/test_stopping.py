"""A run that can learn nothing stops early. tests/training/test_stalling.py has the rule."""

import pytest

from grpo_jax import InputError, Trainer
from tests import runs
from tests.rewards import flat

FLAT = ["reward.function=tests.rewards:flat", "train.steps=4"]


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("grpo_jax.training.early_stopping.FLAT_GROUPS", 12)


def test_a_stuck_run_is_saved_and_goes_on_only_when_told_to(audited, refused, tmp_path):
    for _ in range(2):
        message = refused(*FLAT)
        assert "grpo-standard stopped at step 3, which is saved" in message and "stop_early=false" in message
        assert len(runs.rows(tmp_path / "run")) == 3
    output = audited(*FLAT, "stop_early=false")
    assert "resuming from step 3" in output and output.count("trains on, but") == 1
    assert audited(*FLAT).count("already finished") == 2


def test_a_trainer_stops_as_a_study_does(tiny_model, monkeypatch):
    monkeypatch.setattr("grpo_jax.training.early_stopping.OPENING_GROUPS", 8)
    monkeypatch.setattr("grpo_jax.training.early_stopping.NEARLY_ALL", 0.8)
    sizes = {"train.steps": 4, "train.prompts_per_step": 4, "algo.group_size": 4, "sampling.max_new_tokens": 4}
    data = {"data.train_size": 10, "data.test_size": 4, "prompt.instruction": ""}
    settings = sizes | data | {"hardware.devices": 1, "hardware.dtype": "float32"}
    with pytest.raises(InputError, match=r"step 2: \d+ of the model's first 32 replies were cut off.*stop_early=false"):
        list(Trainer(tiny_model, rewards=flat, settings=settings).steps())


def test_a_stuck_specialist_does_not_end_the_study(audited):
    output = audited(*FLAT, "study=difficulty", "data.levels=[1,2]", "data.train_size=16", "data.test_size=16")
    assert "level1 trains on, but in none of the last 12 groups" in output and "level2 trains on" in output
