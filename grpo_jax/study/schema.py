"""Validates a user's nested settings, and parses them into the frozen dataclasses that the code reads."""

import difflib
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from grpo_jax.errors import InputError

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/ inside the package; a checkout has it alongside.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

# These take a dict with keys of the user's own.
DICT_SETTINGS = (
    "prompt.chat_template_kwargs",
    "study.methods",
    "study.test_sets",
    "models.methods",
    "predictions.methods",
)

Config = TypeVar("Config")


def parse_config(kind: type[Config], values: Mapping[str, Any]) -> Config:
    # Hydra accepts any key that is written with a plus sign.
    known = list(dotted_keys(asdict(kind())))  # type: ignore[call-overload]
    for key in dotted_keys(values):
        if key not in known and not is_inside_a_value(key):
            raise InputError(unknown_key(key, known))
    try:
        config = TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        fault = error.errors()[0]
        if isinstance(cause := fault.get("ctx", {}).get("error"), InputError):
            raise cause from None
        key = ".".join(part for part in fault["loc"] if isinstance(part, str))
        advice = {"tuple_type": f"Write a list, as in {key}=[a,b]", "string_type": "Write text, in quotes if need be"}
        raise InputError(f"{key}={fault['input']!r}: {advice.get(fault['type'], fault['msg'])}.") from None
    _require_finite(asdict(config), "")  # type: ignore[call-overload]
    return config


def _require_finite(value: Any, key: str) -> None:
    if isinstance(value, Mapping):
        for name, part in value.items():
            _require_finite(part, f"{key}.{name}".lstrip("."))
    elif isinstance(value, tuple | list):
        for part in value:
            _require_finite(part, key)
    elif isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{key} must be a finite number, not {value}.")


def is_inside_a_value(key: str) -> bool:
    """Whether the key is the user's own, in a setting that takes a dict."""
    return key.startswith(tuple(f"{name}." for name in DICT_SETTINGS))


def unknown_key(key: str, known: list[str]) -> str:
    """Returns the error message for an unknown setting, with the nearest known one."""
    nearest = difflib.get_close_matches(key, known, n=1)
    nearest = nearest or [other for other in known if other.endswith(f".{key.rpartition('.')[2]}")]
    return f"There is no setting {key}. " + (f"Did you mean {nearest[0]}?" if nearest else "--help lists them.")


def dotted_keys(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in values.items():
        yield f"{prefix}{key}"
        if isinstance(value, Mapping):
            yield from dotted_keys(value, f"{prefix}{key}.")
