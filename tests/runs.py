"""Reading a run folder in tests."""

import json

from grpo_jax.models.decoder import Decoder
from grpo_jax.models.source import ModelSource
from grpo_jax.training.checkpoints import Checkpoints
from tests import tiny


def folder(run_dir, arm="grpo-standard", seed=0):
    return run_dir / "arms" / arm / f"seed{seed}"


def rows(run_dir, name="metrics", arm="grpo-standard", seed=0):
    """Without timings."""
    lines = (folder(run_dir, arm, seed) / f"{name}.jsonl").read_text().splitlines()
    return [
        {key: value for key, value in json.loads(line).items() if "second" not in key and key != "mfu"}
        for line in lines
    ]


def report(run_dir):
    return json.loads((run_dir / "report.json").read_text())


def weights(run_dir, model, arm="grpo-standard"):
    return Checkpoints(folder(run_dir, arm)).weights(Decoder(ModelSource(model).architecture), tiny.hardware().mesh)
