"""An arm's identity: all that determines its results. It is stored, so a folder never goes on as something else."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, Field, asdict, dataclass, fields, replace
from typing import Any

from grpo_jax.data.columns import as_json, whole_row
from grpo_jax.data.problem import Problem
from grpo_jax.grading.grader import GRADER_VERSION
from grpo_jax.runtime.storage import fingerprint

Identity = dict[str, Any]

FORMAT_VERSION = 2
_SAMPLING = "max_new_tokens temperature top_k top_p"
# The fields that count even at their defaults. Never add to them: stored runs would no longer be recognised.
ALWAYS = {
    "problem": "id question answer choices solution level",
    "architecture": "vocab_size width mlp_width layers heads kv_heads head_dim context norm_eps rope_theta "
    "rope_scaling qkv_bias output_bias mlp_bias tied_head qk_norm",
    "prompt": "system instruction reply_start answer_format",
    "sampling": f"{_SAMPLING} max_prompt_tokens",
    "train": "steps epochs prompts_per_step learning_rate schedule warmup_updates weight_decay max_grad_norm",
    "lora": "rank alpha",
    "algo": "ratio_level surrogate clip_low clip_high kl_coef kl_estimator name group_size advantage aggregation "
    "minibatches passes mask_cut_off resampling_rounds",
    "sft": "targets teacher samples learning_rate",
}
# The first release did not store these, so they are compared only where they are there.
ADDED_LATER = ("training columns", "stop ids", "vocabulary")
# Where the stored name is not that of the setting which a user would change.
SAID_AS = {
    "evaluation.max_new_tokens": "sampling.max_new_tokens",
    "evaluation.dtype": "hardware.dtype",
    "evaluation.grader": "the grader",
    "grader": "the grader",
    "seed": "the first of seeds",
    "prompt.chat_template": "the model's chat template",
    "stop ids": "the model's list of stop ids",
    "vocabulary": "the size of the model's vocabulary",
}
# What the user's loss and advantage function gave for fixed inputs. Another machine may round it otherwise.
PROBES = "function values"
# Format 1 knew a user's function by a hash of its source.
SOURCE_HASH = re.compile(r", source [0-9a-f]+")


@dataclass(frozen=True, kw_only=True)
class StoredIdentity:
    """The contents of arm.json. `revisions` are the commits at which its hub models were read."""

    identity: Identity
    model_path: str
    revisions: dict[str, str] | None = None

    @property
    def dtype(self) -> str | None:
        return (self.identity.get("evaluation") or self.identity["hardware"])["dtype"]

    @property
    def grader(self) -> str:
        return self.identity.get("evaluation", self.identity)["grader"]


def upgraded(identity: Identity) -> Identity:
    """Returns an identity of format 1 in today's format."""
    identity = json.loads(SOURCE_HASH.sub("", json.dumps(identity))) | {"rounding": "nearest"}
    if "reward" in identity:
        function = identity.pop("reward")["function"]
        rewards = identity.get("rewards", function and {function.rpartition(":")[2]: {"weight": 1.0}})
        identity["rewards"] = rewards and {name: {"weight": one["weight"]} for name, one in rewards.items()}
    return identity


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """Says in words where the stored identity differs from what `wanted` holds."""
    compared = {key: value for key, value in wanted.items() if key in stored or key not in ADDED_LATER}
    old, new = stored.get(PROBES, {}), compared.pop(PROBES, {})
    edited = [
        f"another {name} function, which gave other values"
        for name in old.keys() & new.keys()
        if not all(math.isclose(a, b, rel_tol=1e-4) for a, b in zip(old[name], new[name], strict=False))
    ]
    return list(dict.fromkeys([*_differences(stored, compared), *edited]))


def is_older_grader(grader: object) -> bool:
    """Whether this is an earlier version of the built-in grader, whose verdicts are replaced when the run goes on."""
    return isinstance(grader, str) and grader.isdecimal() and int(grader) < int(GRADER_VERSION)


def identifying(group: str, value: Any) -> dict[str, Any]:
    """Returns the fields of a dataclass that go into an identity.

    A field that is not in `ALWAYS` counts only away from its default, which must do what was done without the field.
    """
    always, values = ALWAYS[group].split(), asdict(value)
    return {
        field.name: values[field.name]
        for field in fields(value)
        if field.name in always or getattr(value, field.name) != _default(field)
    }


def training_fingerprint(problems: Iterable[Problem]) -> str:
    """Hashes all that training reads of these problems, in their order. A chat of one message is asked as its text."""
    plain = (replace(one, columns={}, messages=one.messages if len(one.messages) > 1 else ()) for one in problems)
    return fingerprint([identifying("problem", problem) for problem in plain])


def problems_fingerprint(problems: Iterable[Problem]) -> str:
    """Hashes what a score depends on, so neither the order of the problems nor their solutions change it."""

    def later_fields(problem: Problem) -> list[str]:
        fields = (problem.messages if len(problem.messages) > 1 else None, sorted(problem.chat_template_kwargs.items()))
        return [json.dumps(field) for field in fields if field]

    rows = [(one.id, one.question, one.answer, one.choices, *later_fields(one)) for one in problems]
    return fingerprint(sorted(rows))


def columns_fingerprint(problems: Iterable[Problem]) -> str:
    """Hashes every column, since the user's own functions may read any."""
    return fingerprint({problem.id: as_json(whole_row(problem)) for problem in problems})


def _differences(stored: Mapping[str, Any], wanted: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in wanted.items():
        old = stored.get(key)
        if isinstance(value, dict) and isinstance(old, dict):
            yield from _differences(old, dict.fromkeys(old) | value, f"{prefix}{key}.")
        elif old != value and not (key == "grader" and value == GRADER_VERSION and is_older_grader(old)):
            yield f"{SAID_AS.get(prefix + key, prefix + key)} was {old!r} and is now {value!r}"


def _default(field: Field) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()
