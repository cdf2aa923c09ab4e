"""Teach a small model to use a calculator, and audit what it learns:  python examples/calculator.py [FOLDER]

A short SFT start shows it how to call the tool, but mostly has it answer unaided. GRPO then finds out which pays.
"""

import json
import random
import shutil
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from grpo_jax import Problem, Trainer, audit

# SmolLM2's own chat template has no tools. Qwen2.5 and SmolLM3 need neither this nor the SFT start.
TEMPLATE = """<|im_start|>system
{% for tool in tools or [] %}{{ tool.function | tojson }}
{% endfor %}Call a tool as <tool_call>{"name": ..., "arguments": ...}</tool_call>.<|im_end|>
{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def multiply(a: int, b: int) -> int:
    """Multiplies two numbers.

    Args:
        a: One.
        b: The other.
    """
    return int(a) * int(b)


def product(a, b):
    return Problem(id=f"{a}x{b}", question=f"What is {a} * {b}?", answer=str(a * b))


def demonstration(a, b, kind):
    """Returns a prompt with the reply to learn: an unaided answer, a call, or the answer after a call."""
    problem, answer = product(a, b), f"\\boxed{{{a * b}}}"
    call = f"<tool_call>{json.dumps({'name': 'multiply', 'arguments': {'a': a, 'b': b}})}</tool_call>"
    turns = [("user", problem.question), ("assistant", call), ("tool", problem.answer)][: 3 if kind == "after" else 1]
    messages = tuple({"role": role, "content": content} for role, content in turns)
    return Problem(**vars(problem) | {"messages": messages, "solution": call if kind == "call" else answer})


folder = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/calculator")
pairs = random.Random(0).sample([(a, b) for a in range(100, 1000) for b in range(12, 100)], 288)
common = {"prompt.instruction": "", "sampling.max_new_tokens": 64}

if not (folder / "start").exists():
    base = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    shutil.copytree(base, folder / "base", dirs_exist_ok=True)
    (folder / "base" / "chat_template.jinja").write_text(TEMPLATE)
    kinds = ["unaided"] * 4 + ["call"] * 2 + ["after"] * 2
    shown = [demonstration(a, b, kinds[index % 8]) for index, (a, b) in enumerate(pairs[:192])]
    settings = {"study.algorithms": ["sft"], "train.learning_rate": 2e-4, "train.schedule": "linear"}
    trainer = Trainer(folder / "base", shown, tools=[multiply], settings=common | settings)
    list(trainer.steps())
    trainer.export(folder / "start")
    del trainer

train, test = ([product(a, b) for a, b in part] for part in (pairs[192:240], pairs[240:]))
settings = {"train.steps": 6, "train.prompts_per_step": 4, "train.learning_rate": 1e-5, "algo.kl_coef": 0}
audit(folder / "start", train, test, tools=[multiply], settings=common | settings, run_dir=folder / "audit")
