"""Train a standard model and an oracle with TRL, then audit them here. It needs `pip install trl`.

python examples/audit_trl_model.py runs/trl [--model M] [--steps N]
"""

import argparse
import subprocess
import sys
from pathlib import Path

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from grpo_jax import grade, load_problems

INSTRUCTION = "Reply with the number alone."
NEW_TOKENS = 12


def grpo_jax(command: str, *settings: str) -> None:
    subprocess.run([sys.executable, "-m", f"grpo_jax.{command}", *settings], check=True)


def reward(completions: list[list[dict[str, str]]], answer: list[str], **_: object) -> list[float]:
    boxed = [f"\\boxed{{{completion[0]['content']}}}" for completion in completions]
    return [float(one.correct) for one in grade(boxed, answer)]


def train(model: str, split: Path, steps: int, out: Path) -> None:
    rows = [
        {"prompt": [{"role": "user", "content": f"{problem.question}\n\n{INSTRUCTION}"}], "answer": problem.answer}
        for problem in load_problems(split)
    ]
    config = GRPOConfig(
        output_dir=str(out),
        max_steps=steps,
        learning_rate=1e-5,
        max_completion_length=NEW_TOKENS,
        bf16=False,
        save_strategy="no",
        report_to="none",
    )
    trainer = GRPOTrainer(model, reward_funcs=reward, args=config, train_dataset=Dataset.from_list(rows))
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=3)
    arguments = parser.parse_args()
    folder = arguments.folder
    settings = [f"model.path={arguments.model}", "data=arithmetic", "data.test_size=32", f"run_dir={folder / 'audit'}"]
    settings += [f"prompt.instruction='{INSTRUCTION}'", "prompt.answer_format=bare"]
    settings += [f"sampling.max_new_tokens={NEW_TOKENS}"]

    grpo_jax("train", *settings, "splits_only=true")
    for role, split in (("standard", "train"), ("oracle", "test")):
        train(arguments.model, folder / "audit" / "splits" / f"{split}.jsonl", arguments.steps, folder / role)
    grpo_jax("evaluate", *settings, f"models.standard=[{folder / 'standard'}]", f"models.oracle=[{folder / 'oracle'}]")
