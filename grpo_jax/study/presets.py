"""Builds settings from a dict of the command line's keys, with conf/'s presets and without Hydra."""

import os
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import asdict
from typing import Any

import yaml

from grpo_jax.errors import InputError, require
from grpo_jax.stress.registry import stress_tests
from grpo_jax.study.schema import CONF, DICT_SETTINGS, dotted_keys, is_inside_a_value, parse_config, unknown_key
from grpo_jax.study.settings import AnySettings, Settings, with_stress_tests

Values = dict[str, Any]


def flattened(settings: Mapping[str, Any] | None) -> Values:
    """Flattens nested settings to dotted keys: {"train": {"steps": 2}} becomes {"train.steps": 2}."""
    require(settings is None or isinstance(settings, Mapping), 'settings is a dict, such as {"train.steps": 100}.')
    return dict(_leaves(settings or {}, ""))


def compose(overrides: Mapping[str, Any]) -> Settings:
    """Composes settings as `train` does: defaults, a preset of each group, the experiment, then the single keys."""
    kind, keys = with_stress_tests(Settings), dict(overrides)
    values = Values()
    choices = {
        group: name for entry in _read("train")["defaults"] if isinstance(entry, dict) for group, name in entry.items()
    }
    experiment = _experiment("exp", keys.pop("exp"), choices) if "exp" in keys else {}
    for group, name in choices.items():
        values |= flattened({group: preset(group, keys.pop(group, name))})
    return with_values(kind(), values | experiment | keys)


def with_values(settings: AnySettings, values: Mapping[str, Any]) -> AnySettings:
    """Returns the settings with other values for these dotted keys, checked as a user's are."""
    nested, known = asdict(settings), flattened(asdict(type(settings)()))
    for key, value in values.items():
        if key not in known and not is_inside_a_value(key):
            example = next((other for other in known if other.startswith(f"{key}.")), "")
            require(not example, f"{key} is a group of settings. Set one of them, such as {example}.")
            raise InputError(unknown_key(key, [*dotted_keys(nested), "exp"]))
        *groups, last = key.split(".", 3 if key.startswith("study.methods.") else -1)  # A method's keys stay dotted.
        place = nested
        for group in groups:
            place[group] = place.get(group) or {}
            place = place[group]
        place[last] = deepcopy(value)
    return parse_config(type(settings), nested)


def _leaves(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        key = f"{prefix}{name}".lstrip("+")
        if isinstance(value, Mapping) and key not in DICT_SETTINGS:
            yield from _leaves(value, f"{key}.")
        else:
            yield key, os.fspath(value) if isinstance(value, os.PathLike) else value


def _experiment(group: str, name: str, choices: Values) -> Values:
    """Reads an experiment's keys, over those of the files that it builds on. Its presets go into `choices`."""
    own, values = preset(group, name), Values()
    for entry in own.pop("defaults", ()):
        other, choice = entry.rpartition("/")[::2] if isinstance(entry, str) else next(iter(entry.items()))
        if other.startswith("override /"):
            choices[other.removeprefix("override /")] = choice
        else:
            values |= _experiment(other.lstrip("/") or group, choice, choices)
    return values | flattened(own)


def preset_names(group: str) -> list[str]:
    tests = list(stress_tests()) if group == "study" else []
    return sorted([*tests, *(file.stem for file in (CONF / group).glob("*.yaml"))])


def preset(group: str, name: object) -> Values:
    require(name in preset_names(group), f"{group}={name} is not one of {', '.join(preset_names(group))}.")
    return {"name": name} if group == "study" and name in stress_tests() else _read(f"{group}/{name}")


def _read(name: str) -> Values:
    return yaml.safe_load((CONF / f"{name}.yaml").read_bytes())
