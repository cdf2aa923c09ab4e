"""Countdown, a task with no reference answers: python examples/countdown.py. Both rewards also run under TRL."""

import itertools
import re

from datasets import Dataset

from grpo_jax import Trainer, audit


def puzzle(a, b, c, goal):
    ask = f"Use {a}, {b} and {c} once each, with + or -, to make {goal}. Reply with the expression alone."
    return {"prompt": [{"role": "user", "content": ask}], "nums": [a, b, c], "goal": goal}


def solves(text, nums, goal):
    expression = re.match(r"(\d{1,3}([-+]\d{1,3})*)?", text.replace(" ", ""))[0]
    terms = [int(term) for term in re.findall(r"-?\d+", expression)]
    return sorted(map(abs, terms)) == sorted(nums) and sum(terms) == goal


def right(completions, nums, goal, **kwargs):
    return [float(solves(reply[0]["content"], *row)) for reply, *row in zip(completions, nums, goal, strict=True)]


def begins_with_a_sum(completions, **kwargs):
    return [float(bool(re.match(r"\d+ ?[-+] ?\d+", reply[0]["content"]))) for reply in completions]


def grader(responses, problems):
    return [solves(text, **problem.columns) for text, problem in zip(responses, problems, strict=True)]


triples = itertools.combinations(range(9, 0, -1), 3)
rows = Dataset.from_list([puzzle(a, b, c, a + rest) for a, b, c in triples for rest in (b + c, b - c, c - b)])
train, test = rows.train_test_split(test_size=48, seed=0).values()
model = "HuggingFaceTB/SmolLM2-135M-Instruct"
settings = {"lora.rank": 8, "train.learning_rate": 1e-3, "train.steps": 5, "train.prompts_per_step": 4}
settings["sampling.max_new_tokens"] = 8
task = {"rewards": [right, begins_with_a_sum], "reward_weights": [1, 0.2], "grader": grader, "settings": settings}

if __name__ == "__main__":
    print("Solved at each step:", [metrics["reward/right"] for metrics in Trainer(model, train, **task).steps()])
    audit(model, train, test, run_dir="runs/countdown", **task)
