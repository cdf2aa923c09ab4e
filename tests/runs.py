"""Reading a run folder in tests."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

from grpo_jax.models.decoder import Decoder
from grpo_jax.models.source import ModelFiles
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


def backdate(run_dir):
    """Makes a run one whose problems an earlier release read."""
    manifest = run_dir / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"reader": 0}))


def weights(run_dir, model, arm="grpo-standard"):
    return Checkpoints(folder(run_dir, arm)).weights(Decoder(ModelFiles(model).architecture), tiny.hardware().mesh)


def findings(run_dir):
    """The report without timings, and without the command and settings, which name the folder."""

    def kept(value):
        if isinstance(value, dict):
            return {key: kept(part) for key, part in value.items() if not re.search("second|command|config", key)}
        return list(map(kept, value)) if isinstance(value, list) else value

    return kept(report(run_dir))


def assert_same_arm(first, second, model, arm="grpo-standard"):
    for name in ("metrics", "samples", "predictions", "curve"):
        assert rows(first, name, arm) == rows(second, name, arm)
    tiny.assert_trees_close(weights(first, model, arm), weights(second, model, arm), 0)


@contextmanager
def launched(*arguments, **variables):
    """A training run in a process of its own, whose output can be read as it comes."""
    with subprocess.Popen(
        [sys.executable, "-u", "-m", "grpo_jax.train", *arguments],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, text):
    seen = []
    for line in process.stdout:
        seen.append(line)
        if text in line:
            return
    raise AssertionError(f"{text!r} was never printed:\n{''.join(seen)}")
