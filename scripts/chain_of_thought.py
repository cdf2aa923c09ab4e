"""GRPO on replies that reason in steps, here with three seeds and in TRL with the same settings.

    python -m scripts.chain_of_thought ours       # trains, scores and reports
    python -m scripts.chain_of_thought trl        # in an environment that also has torch and trl
    python -m scripts.chain_of_thought compare    # the reward curves, side by side

The task is to add five numbers, one at a time. The prompt holds one worked example.
"""

import argparse
import json
import random
from itertools import accumulate, combinations_with_replacement
from pathlib import Path
from typing import Any

import numpy as np

import grpo_jax

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLE = (4, 7, 2, 9, 5)
TEST_SIZE = 256
STEPS, PROMPTS, GROUP_SIZE, NEW_TOKENS = 16, 8, 4, 88
LEARNING_RATE, TEMPERATURE = 4e-6, 0.7
STEPS_A_COLUMN = 4


def splits() -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """No two problems have the same numbers, in any order."""

    def question(numbers: Any) -> dict[str, str]:
        return {"role": "user", "content": f"What is {' + '.join(map(str, numbers))}?"}

    totals = list(accumulate(EXAMPLE))
    steps = [f"Step {n}: {totals[n - 1]} + {EXAMPLE[n]} = {totals[n]}\n" for n in range(1, len(EXAMPLE))]
    worked = {"role": "assistant", "content": f"{''.join(steps)}The answer is \\boxed{{{totals[-1]}}}."}
    start, rng = [{"role": "system", "content": "Add step by step."}, question(EXAMPLE), worked], random.Random(0)
    sums = [one for one in combinations_with_replacement(range(1, 10), len(EXAMPLE)) if list(one) != sorted(EXAMPLE)]
    rows = [
        {"prompt": [*start, question(rng.sample(numbers, len(numbers)))], "answer": str(sum(numbers))}
        for numbers in rng.sample(sums, TEST_SIZE + 512)
    ]
    return rows[TEST_SIZE:], rows[:TEST_SIZE]


def ours(run_dir: Path, seeds: list[int]) -> None:
    settings = {
        "study": "single",
        "seeds": seeds,
        "prompt.instruction": "",
        "sampling": {"max_new_tokens": NEW_TOKENS, "temperature": TEMPERATURE},
        "algo": {"group_size": GROUP_SIZE, "kl_coef": 0.0},
        "train": {"steps": STEPS, "prompts_per_step": PROMPTS, "learning_rate": LEARNING_RATE},
        "checkpoint.keep_finished": False,
        "hardware.dtype": "float32",
    }
    grpo_jax.audit(MODEL, *splits(), settings=settings, run_dir=run_dir)


def trl(run_dir: Path, seeds: list[int]) -> None:
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    def correct(completions: list[list[dict[str, str]]], answer: list[str], **_: Any) -> list[float]:
        return [float(one.correct) for one in grpo_jax.grade([chat[0]["content"] for chat in completions], answer)]

    for seed in seeds:
        config = GRPOConfig(
            output_dir=str(run_dir / "trl"),
            seed=seed,
            max_steps=STEPS,
            num_generations=GROUP_SIZE,
            per_device_train_batch_size=GROUP_SIZE,
            gradient_accumulation_steps=PROMPTS,
            max_completion_length=NEW_TOKENS,
            temperature=TEMPERATURE,
            learning_rate=LEARNING_RATE,
            lr_scheduler_type="constant",
            beta=0.0,
            loss_type="grpo",
            model_init_kwargs={"dtype": "float32"},
            bf16=False,
            gradient_checkpointing=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        )
        trainer = GRPOTrainer(MODEL, reward_funcs=correct, args=config, train_dataset=Dataset.from_list(splits()[0]))
        trainer.train()
        logged = [row for row in trainer.state.log_history if "reward" in row]
        rows = [{"reward": row["reward"], "completion_length": row["completions/mean_length"]} for row in logged]
        (run_dir / "trl" / f"seed{seed}").mkdir(parents=True, exist_ok=True)
        (run_dir / "trl" / f"seed{seed}" / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def compare(run_dir: Path, _seeds: list[int]) -> None:
    print(f"Mean reward for each {STEPS_A_COLUMN} steps and for all, and the mean length of a reply:")
    for file in sorted(run_dir.glob("**/seed*/metrics.jsonl")):
        rows = [json.loads(line) for line in file.read_text().splitlines()]
        rewards, lengths = (np.array([row[key] for row in rows]) for key in ("reward", "completion_length"))
        means = [*rewards.reshape(-1, STEPS_A_COLUMN).mean(axis=1), rewards.mean()]
        print(f"{' '.join(file.parts[-3:-1]):<22}", *(f"{mean:.2f}" for mean in means), f"{lengths.mean():.0f}")


def main() -> None:
    parts = {part.__name__: part for part in (ours, trl, compare)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--run-dir", type=Path, default=Path("runs/chain_of_thought"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    parts[arguments.part](arguments.run_dir, arguments.seeds)


if __name__ == "__main__":
    main()
