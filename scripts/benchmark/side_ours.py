"""Our own command on the workload, with all that it does around the steps. Options are its config keys."""

import json
import runpy
import sys
import tempfile
from pathlib import Path

from workload import read_workload, write_steps

work, arguments = read_workload(), sys.argv
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    problems = [{"question": question, "answer": "0"} for question in work.questions]
    (folder / "train.json").write_text(json.dumps(problems))
    (folder / "test.json").write_text(json.dumps(problems[:1]))
    settings = {
        "run_dir": folder / "run",
        "model.path": work.model,
        "study": "single",
        "data": "files",
        "data.train": folder / "train.json",
        "data.test": folder / "test.json",
        "prompt.instruction": "''",
        "reward.function": "workload:varying_reward",
        "train.steps": work.steps,
        "train.prompts_per_step": len(work.questions),
        "train.learning_rate": work.learning_rate,
        "algo.group_size": work.samples,
        "algo.kl_coef": work.kl_coef,
        "sampling.max_new_tokens": work.max_new_tokens,
        **work.options,
    }
    sys.argv = ["train", *(f"{key}={value}" for key, value in settings.items())]
    runpy.run_module("grpo_jax.train", run_name="__main__")
    sys.argv = arguments
    with (folder / "run/arms/grpo-standard/seed0/metrics.jsonl").open() as metrics:
        write_steps([json.loads(line) for line in metrics])
