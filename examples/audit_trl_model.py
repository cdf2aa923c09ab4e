"""Train a standard model and an oracle with TRL, then audit their responses here. It needs `pip install trl`.

python examples/audit_trl_model.py runs/trl [--model M] [--steps N] [--seeds N]
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from grpo_jax import Problem, grade, load_problems

INSTRUCTION = "Reply with the number alone."
NEW_TOKENS = 12
LEARNING_RATE = 1e-5
PROMPTS_PER_STEP = 2
GROUP_SIZE = 4
CURVE_POINTS = 6


def grpo_jax(command: str, *settings: str) -> None:
    subprocess.run([sys.executable, "-m", f"grpo_jax.{command}", *settings], check=True)


def chat(problem: Problem) -> list[dict[str, str]]:
    return [{"role": "user", "content": f"{problem.question}\n\n{INSTRUCTION}"}]


def reward(completions: list[list[dict[str, str]]], answer: list[str], **_: object) -> list[float]:
    boxed = [f"\\boxed{{{completion[0]['content']}}}" for completion in completions]
    return [float(one.correct) for one in grade(boxed, answer)]


def write_responses(model: Any, tokenizer: Any, test: list[Problem], path: Path) -> None:
    """A row for each test problem. The report grades the responses."""
    inputs = tokenizer.apply_chat_template(
        [chat(problem) for problem in test], add_generation_prompt=True, padding=True, return_tensors="pt"
    ).to(model.device)
    replies = model.eval().generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False, use_cache=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        for problem, reply in zip(test, replies[:, inputs["input_ids"].shape[1] :].tolist(), strict=True):
            response = tokenizer.decode(reply, skip_special_tokens=True)
            row = {"id": problem.id, "response": response, "cut_off": tokenizer.eos_token_id not in reply}
            print(json.dumps(row), file=file)


class ScoreCheckpoints(TrainerCallback):
    def __init__(self, test: list[Problem], folder: Path) -> None:
        self.test, self.folder = test, folder

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self.on_step_end(args, state, control, **parts)

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if state.global_step in {state.max_steps * point // CURVE_POINTS for point in range(CURVE_POINTS + 1)}:
            path = self.folder / f"step-{state.global_step}.jsonl"
            write_responses(parts["model"], parts["processing_class"], self.test, path)


def train(model: str, problems: list[Problem], test: list[Problem], steps: int, seed: int, out: Path) -> None:
    config = GRPOConfig(
        output_dir=str(out),
        max_steps=steps,
        seed=seed,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        per_device_train_batch_size=PROMPTS_PER_STEP * GROUP_SIZE,
        num_generations=GROUP_SIZE,
        max_completion_length=NEW_TOKENS,
        bf16=False,
        save_strategy="no",
        report_to="none",
    )
    rows = Dataset.from_list([{"prompt": chat(problem), "answer": problem.answer} for problem in problems])
    scoring = ScoreCheckpoints(test, out)
    GRPOTrainer(model, reward_funcs=reward, args=config, train_dataset=rows, callbacks=[scoring]).train()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    folder, run_dir = arguments.folder, arguments.folder / "audit"

    settings = [f"model.path={arguments.model}", "data=arithmetic", "data.test_size=32", f"run_dir={run_dir}"]
    grpo_jax("train", *settings, "splits_only=true")
    splits = {name: run_dir / "splits" / f"{name}.jsonl" for name in ("train", "test")}
    test, predictions = load_problems(splits["test"]), []
    for role, split in (("standard", "train"), ("oracle", "test")):
        outs = [folder / f"{role}{seed}" for seed in range(arguments.seeds)]
        for seed, out in enumerate(outs):
            train(arguments.model, load_problems(splits[split]), test, arguments.steps, seed, out)
        predictions.append(f"predictions.{role}=[{','.join(str(out / 'step-STEP.jsonl') for out in outs)}]")
    grpo_jax(
        "report",
        f"run_dir={run_dir}",
        f"predictions.base={folder / 'standard0' / 'step-0.jsonl'}",
        *predictions,
        f"predictions.prompts_per_step={PROMPTS_PER_STEP}",
        f"predictions.constant_learning_rate={LEARNING_RATE}",
        *(f"data.{name}={path}" for name, path in splits.items()),
        "prompt.answer_format=bare",
        "names.benchmark=arithmetic",
    )
