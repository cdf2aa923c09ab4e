"""A study's training methods. A method is a name, and the settings in which it differs from the study."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from grpo_jax.errors import InputError, require
from grpo_jax.runs.records import COMPARE
from grpo_jax.study.presets import flattened, preset, preset_names, with_values
from grpo_jax.study.settings import Settings
from grpo_jax.training.grpo import AlgoConfig

SFT = "sft"
# The others say what is scored and how, which has to be the same for all.
MAY_CHANGE = ("algo", "sft", "train", "lora", "sampling", "reward", "model", "stop_early")


@dataclass(frozen=True, kw_only=True)
class Method:
    """One way to train. `algorithm` is grpo, for all of its relatives too, or sft. `overrides` has dotted keys."""

    algorithm: str
    overrides: Mapping[str, Any] = field(default_factory=dict)

    def settings(self, study: Settings) -> Settings:
        return study.overridden(self.overrides)


def methods_of(settings: Settings) -> dict[str, Method]:
    """Returns the methods by name. A method that has a preset's name starts from that preset."""
    study, presets = settings.study, [*preset_names("algo"), SFT]
    if not study.methods and set(study.algorithms) <= {"grpo", SFT}:  # There grpo stands for whatever `algo` is.
        return {name: Method(algorithm=name) for name in study.algorithms}
    for name in () if study.methods else study.algorithms:
        require(name in presets, f"study.algorithms may list {', '.join(presets)}. Define {name} in study.methods.")
    methods = {}
    for name, changes in (study.methods or dict.fromkeys(study.algorithms)).items():
        plain = re.sub(r"[-. ]+", "_", name.lower())
        named = {"algo": plain} if plain in presets else {}
        try:
            methods[name] = _method(named | flattened(changes), settings)
        except InputError as error:
            raise InputError(f"In the method {name}: {error}") from None
    return methods


def _method(changes: dict[str, Any], settings: Settings) -> Method:
    for key in changes:
        require(
            key.partition(".")[0] in MAY_CHANGE,
            f"{key} has to be the same for all methods. A method may change {', '.join(MAY_CHANGE)}.",
        )
    algo, model = changes.pop("algo", None), changes.pop("model", None)
    for key in changes:
        require(
            not key.startswith("algo." if algo == SFT else "sft."),
            f"{key} is not read by this method. Only one with algo: sft is trained by SFT.",
        )
    # These would win over the method's own.
    for own_key, inherited in (("train.epochs", "train.steps"), ("train.learning_rate", "sft.learning_rate")):
        if own_key in changes and (algo == SFT or inherited == "train.steps"):
            changes.setdefault(inherited, None)
    from_presets = flattened({"model": preset("model", model)}) if model else {}
    if algo not in (None, SFT):
        from_presets |= flattened({"algo": _with_preset(settings.algo, algo)})
    own = with_values(settings, from_presets | changes)
    require(
        own.model == settings.model or settings.study.name == COMPARE,
        "Gaps and gains are measured from one base model, so another model needs study=compare.",
    )
    overrides = {"stop_early": own.stop_early} if "stop_early" in changes else {}
    for group in MAY_CHANGE[:-1]:
        for name in (one.name for one in fields(getattr(own, group))):
            value = getattr(getattr(own, group), name)
            if value != getattr(getattr(settings, group), name) or f"{group}.{name}" in changes:
                overrides[f"{group}.{name}"] = value
    return Method(algorithm=SFT if algo == SFT else "grpo", overrides=overrides)


def _with_preset(algo: AlgoConfig, name: str) -> dict[str, Any]:
    """Returns what `algo=name` would give on the study's command line: the user's own algo.* keys stay."""
    require(
        algo.name in preset_names("algo"),
        f"With algo.name={algo.name}, your own algo settings cannot be told from a preset's. Give them in a method.",
    )
    before = asdict(replace(AlgoConfig(), **preset("algo", algo.name)))
    users = {key: value for key, value in asdict(algo).items() if value != before[key]}
    return asdict(AlgoConfig()) | preset("algo", name) | users
