"""Imports a user's function from its name, as module:name."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from grpo_jax.errors import InputError, require


def import_function(spec: str, key: str) -> Callable[..., Any]:
    """Imports `spec` from an installed module or the current directory. `key` is the setting that gave it."""
    module_name, _, name = spec.partition(":")
    require(
        name.isidentifier() and all(part.isidentifier() for part in module_name.split(".")),
        f"{key}={spec} is not of the form module:name. For score() in mine.py, write mine:score.",
    )
    module_name = module_name.removesuffix(".py")
    importlib.invalidate_caches()
    try:
        _import_from_here(module_name.partition(".")[0])
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{key}={spec}: cannot import {module_name} from {Path.cwd()} ({type(error).__name__}: {error})."
        ) from error
    require(callable(getattr(module, name, None)), f"{key}={spec}: {module!r} has no function {name}.")
    return getattr(module, name)


def _import_from_here(name: str) -> None:
    """Imports a module from the current directory without changing sys.path, which belongs to the caller."""
    if name in sys.modules or importlib.util.find_spec(name):
        return
    if found := PathFinder.find_spec(name, [str(Path.cwd())]):
        module = sys.modules[name] = importlib.util.module_from_spec(found)
        try:
            if found.loader:
                found.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
