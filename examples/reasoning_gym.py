"""Audit a task of reasoning-gym by its own scores, which give partial credit.

pip install reasoning-gym && python examples/reasoning_gym.py [TASK] [FOLDER]
"""

import sys
from importlib import import_module
from pathlib import Path

from grpo_jax import audit

# This file has the library's name, and would be imported in its place.
sys.path = [path for path in sys.path if Path(path).resolve() != Path(__file__).resolve().parent]
name = sys.argv[1] if len(sys.argv) > 1 else "spell_backward"
task = import_module("reasoning_gym").create_dataset(name, size=160, seed=0)
rows = [{"prompt": entry["question"], "entry": index} for index, entry in enumerate(task)]


def score(completions, entry, **_):
    return [task.score_answer(text.strip(), task[index]) for text, index in zip(completions, entry, strict=True)]


settings = {
    "prompt.reply_start": "Answer:",
    "sampling": {"max_new_tokens": 8, "stop": ["\n"]},
    "train": {"steps": 10, "learning_rate": 1.5e-5},
    "algo.kl_coef": 0,
}
run_dir = sys.argv[2] if len(sys.argv) > 2 else f"runs/{name}"
audit("HuggingFaceTB/SmolLM2-135M-Instruct", rows[:80], rows[80:], grader=score, settings=settings, run_dir=run_dir)
