"""A fingerprint of a user's function, which an edit changes and a new process does not."""

import ast
import dis
import inspect
import re
import site
import sysconfig
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from grpo_jax.runtime.storage import fingerprint

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), "<frozen")
_SETTING_UP = ("__init__", "__post_init__")
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")


def source_fingerprint(function: Callable[..., Any]) -> str:
    """Covers its code, the user's own functions and classes that it names, and the constants that they read.

    Comments and layout do not count. Nor does a value that can change as it runs: a list, a dict, a counter.
    """
    inner = function
    while isinstance(inner, partial):
        inner = inner.func
    return fingerprint(_Reader(_package(inner)).describe(function))


class _Reader:
    def __init__(self, package: str) -> None:
        self._package, self._seen, self._changing = package, dict[int, object](), set[str]()

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, str | bytes | int | float):
            return repr(value)
        if isinstance(value, re.Pattern):
            return [repr(value.pattern), value.flags]
        if isinstance(value, tuple | frozenset):
            parts = sorted(value, key=repr) if isinstance(value, frozenset) else value
            return [self.describe(part) for part in parts]
        if id(value) in self._seen:
            return None
        self._seen[id(value)] = value
        if isinstance(value, partial):
            return self.describe((value.func, value.args, tuple(sorted(value.keywords.items()))))
        if isinstance(value, MethodType):
            return self.describe((value.__func__, value.__self__))
        if isinstance(value, FunctionType) and self._is_own(value):
            return self._function(value)
        if isinstance(value, property):
            return self.describe(value.fget)
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):
            return self.describe(getattr(value, "__wrapped__", wrapped))
        if isinstance(value, type) and self._is_own(value):
            return self._attributes(vars(value), value), self.describe(value.__bases__)
        if self._is_own(type(value)):
            return self.describe(type(value)), self._attributes(getattr(value, "__dict__", {}), type(value))
        return value.__name__ if inspect.isroutine(value) and hasattr(value, "__name__") else None

    def _function(self, function: FunctionType) -> Any:
        codes = list(_nested(function.__code__))
        names = {name for code in codes for name in code.co_names}
        read = {
            name: function.__globals__[name] for name in _operands(codes, "LOAD_GLOBAL") & set(function.__globals__)
        }
        read |= dict(zip(function.__code__.co_freevars, map(_contents, function.__closure__ or ()), strict=True))
        for name, module in list(read.items()):
            if isinstance(module, ModuleType) and self._is_own(module):
                read |= {f"{name}.{part}": vars(module)[part] for part in names & set(vars(module))}
        if function.__name__ not in _SETTING_UP:
            own = {name for code in codes for name in code.co_cellvars}
            self._changing |= _operands(codes, *_STORES) - own
        constants = tuple((name, read[name]) for name in sorted(read.keys() - self._changing))
        defaults = (function.__defaults__, tuple((function.__kwdefaults__ or {}).items()))
        return _text(function.__code__), self.describe(defaults), self.describe(constants)

    def _attributes(self, attributes: Any, kind: type) -> Any:
        methods = [value for base in kind.__mro__ for value in vars(base).values() if isinstance(value, FunctionType)]
        running = [method.__code__ for method in methods if method.__name__ not in _SETTING_UP]
        changing = self._changing | _operands([code for outer in running for code in _nested(outer)], "STORE_ATTR")
        kept = [
            name
            for name in attributes
            if name in ("__call__", *_SETTING_UP) or not (name.startswith("__") or name in changing)
        ]
        return self.describe(tuple((name, attributes[name]) for name in sorted(kept)))

    def _is_own(self, value: Any) -> bool:
        """Libraries are known by name alone, or upgrading one would end a run."""
        if isinstance(value, FunctionType):
            package, file = str(value.__globals__.get("__name__")).partition(".")[0], value.__code__.co_filename
        else:
            package, file = _package(value), getattr(inspect.getmodule(value), "__file__", None) or ""
        if package in ("builtins", "grpo_jax"):
            return False
        return package == self._package or (bool(file) and not str(Path(file)).startswith(_INSTALLED))


def _package(value: Any) -> str:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(module).partition(".")[0]


def _text(code: CodeType) -> Any:
    """Bytecode differs between releases of Python, so it serves only where there is no source, and for a lambda,
    whose source lines hold other things too."""
    if code.co_name != "<lambda>":
        try:
            source = inspect.getsource(code)
            return ast.unparse(ast.parse(f"if True:\n{source}" if source[0].isspace() else source))
        except (OSError, SyntaxError, IndexError):
            pass
    return [[part.co_code.hex(), part.co_names, list(map(_literal, part.co_consts))] for part in _nested(code)]


def _literal(constant: Any) -> Any:
    if isinstance(constant, CodeType):
        return None
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _operands(codes: list[CodeType], *operations: str) -> set[str]:
    return {one.argval for code in codes for one in dis.get_instructions(code) if one.opname in operations}


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # Not assigned yet.
        return None
