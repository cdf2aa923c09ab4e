import numpy as np
import pytest

from grpo_jax import load_policy
from grpo_jax.data.splits import DataConfig, load_splits
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.tokenizer import Tokenizer
from tests import runs


def test_the_loss_is_the_cross_entropy_of_the_solution_and_its_stop_token(audited, tiny_model, tmp_path):
    audited("study.algorithms=[sft]", "data.train_size=4", "train.steps=1", "sft.learning_rate=0.003")
    tokenizer, policy = Tokenizer(ModelFiles(tiny_model)), load_policy(tiny_model)
    losses = []
    for problem in load_splits(DataConfig(name="arithmetic", train_size=4, test_size=4), None).train:
        prompt = tokenizer.encode_prompt([{"role": "user", "content": problem.question}])
        losses += list(-policy.log_probs(prompt, [*tokenizer.encode_text(problem.solution), 258]))
    (row,) = runs.rows(tmp_path / "run", arm="sft-standard")
    assert (row["completion_tokens"], row["learning_rate"]) == (len(losses), 0.003)
    # log_probs spans all 272 rows of the head, and training only the tokenizer's 259.
    assert row["loss"] == pytest.approx(np.mean(losses) - np.log(272 / 259), abs=0.02)


@pytest.mark.slow
def test_an_oracle_that_memorises_gives_a_gap(audited, tmp_path):
    study = ["study=opg", "study.algorithms=[sft]", "data=memorisation", "data.train_size=10", "data.test_size=10"]
    answers = [
        "sft.targets=answers",
        "prompt.answer_format=bare",
        "train.prompts_per_step=10",
        "train.learning_rate=4e-3",
    ]
    audited(*study, *answers, "train.steps=90", "sampling.max_new_tokens=12", "checkpoint.every=90", "seeds=[0,1,2]")
    report = runs.report(tmp_path / "run")
    assert report["accuracy"]["sft-oracle"]["value"] > 0.9
    assert report["verdict"]["sft"]["label"] == "gap"


def test_one_study_holds_both_algorithms(audited, tmp_path):
    audited("study=opg", "study.algorithms=[grpo,sft]", "train.steps=1")
    assert list(runs.report(tmp_path / "run")["opg"]) == ["grpo", "sft"]


def test_epochs_count_only_the_problems_that_have_a_solution(audited, tmp_path):
    problems = tmp_path / "problems.csv"
    problems.write_text("question,answer,solution\n" + "".join(f"q{n},1,{'So 1.' * (n % 2)}\n" for n in range(16)))
    data = ["data=files", f"data.train={problems}", f"data.test={problems}", "data.train_size=16"]
    output = audited(*data, "study.algorithms=[sft]", "train.steps=null", "train.epochs=1", "study.allow_leakage=true")
    assert "SFT leaves out 8 train problems" in output
    assert len(runs.rows(tmp_path / "run", arm="sft-standard")) == 2
