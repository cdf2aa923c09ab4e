"""What determines an arm, as its arm.json holds it."""

import json
from typing import Any

from grpo_jax.models.source import ModelSource
from grpo_jax.runs.fields import identifying
from grpo_jax.runs.records import Scoring
from grpo_jax.runtime.storage import fingerprint
from grpo_jax.study.plan import Arm
from grpo_jax.study.settings import Settings


def describe_arm(arm: Arm, source: ModelSource, scoring: Scoring, settings: Settings) -> dict[str, Any]:
    identity: dict[str, Any] = {
        "model": {"weights": source.fingerprint, "architecture": identifying(source.architecture)},
        "test problems": scoring.problems,
        "prompt": scoring.prompt,
        "evaluation": {**scoring.decoding, "samples": scoring.samples, "grader": scoring.grader},
    }
    if training := arm.training:
        identity["training problems"] = fingerprint([identifying(problem) for problem in training.problems])
        # At a constant rate a longer run begins as a shorter one did, so more steps can be asked for later.
        steps = None if training.train.schedule == "constant" else training.steps
        identity["train"] = identifying(training.train) | {"steps": steps, "epochs": None}
        identity["lora"] = identifying(settings.lora) if settings.lora.rank else None
        if training.algorithm == "grpo":
            identity |= {"algo": identifying(training.algo), "reward": identifying(settings.reward)}
        else:
            identity["sft"] = identifying(training.sft)
        if training.algorithm == "grpo" or training.sft.targets == "sampled":
            identity["sampling"] = identifying(settings.sampling)
    return json.loads(json.dumps(identity))
