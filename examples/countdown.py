"""Countdown, a task with no reference answers: python examples/countdown.py. Both rewards also run under TRL."""

import itertools
import re

from datasets import Dataset

from grpo_jax import Trainer, audit


def puzzle(a, b, c):
    ask = f"Use {a}, {b} and {c} once each, with + or -, to make {b + c - a}. Reply with the expression alone."
    return {"prompt": [{"role": "user", "content": ask}], "nums": [a, b, c], "goal": b + c - a}


def solves(text, nums, goal):
    expression = re.match(r"(\d{1,3}([-+]\d{1,3})*)?", text.replace(" ", ""))[0]
    terms = [int(term) for term in re.findall(r"-?\d+", expression)]
    return sorted(map(abs, terms)) == nums and sum(terms) == goal


def right(completions, nums, goal, **kwargs):
    return [float(solves(reply[0]["content"], *row)) for reply, *row in zip(completions, nums, goal, strict=True)]


def begins_with_a_sum(completions, **kwargs):
    return [float(bool(re.match(r"\d+ ?[-+] ?\d+", reply[0]["content"]))) for reply in completions]


def grader(responses, problems):
    return [solves(text, **problem.columns) for text, problem in zip(responses, problems, strict=True)]


rows = Dataset.from_list([puzzle(*nums) for nums in itertools.combinations(range(1, 10), 3)])
splits = rows.train_test_split(test_size=32, seed=0)
settings = {"lora.rank": 8, "train.learning_rate": 5e-4, "train.steps": 6, "sampling.max_new_tokens": 10}
task = {
    "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "rewards": [right, begins_with_a_sum],
    "reward_weights": [1, 0.2],
}

if __name__ == "__main__":
    trainer = Trainer(problems=splits["train"], settings=settings, **task)
    print("Solved, step by step:", [metrics["reward/right"] for metrics in trainer.steps()])
    report = audit(
        train=splits["train"], test=splits["test"], grader=grader, settings=settings, run_dir="runs/countdown", **task
    )
