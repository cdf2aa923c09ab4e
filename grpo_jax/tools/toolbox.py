"""A task's tools and environments, in TRL's interface, and the limits on their use."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, listed, require
from grpo_jax.runtime.importing import import_function
from grpo_jax.runtime.threads import describe_error, settled
from grpo_jax.runtime.workers import WorkerPool

Tool = Callable[..., Any]
Schema = dict[str, Any]
Factory = Callable[[], Any]
# The column that chooses among several environments.
ENVIRONMENT = "environment"


@dataclass(frozen=True, kw_only=True)
class ToolsConfig:
    """The `tools.*` settings. `functions` and `environment` are each written as module:name.

    A rollout has at most `max_turns` replies. A call has `timeout` seconds, and its result is cut to
    `max_output_characters`. With `workers`, the functions run in that many other processes.
    """

    functions: tuple[str, ...] = ()
    environment: str | None = None
    max_turns: int = 32
    timeout: float = 60.0
    max_output_characters: int = 8000
    workers: int | None = None

    def __post_init__(self) -> None:
        for name in ("max_turns", "timeout", "max_output_characters", "workers"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"tools.{name} must be above 0, not {value}.")


@dataclass(frozen=True, kw_only=True)
class Environment:
    """A kind of environment. `schemas` describe the methods that are its tools, by name."""

    factory: Factory
    name: str
    schemas: dict[str, Schema]
    has_reward: bool


@dataclass(frozen=True, kw_only=True)
class Toolbox:
    """The functions that every problem may call, and the environments by their names. A sole one has the name None."""

    config: ToolsConfig
    functions: dict[str, Tool]
    function_schemas: list[Schema]
    environments: dict[str | None, Environment] = field(default_factory=dict)
    pool: WorkerPool | None = None

    def environment_of(self, problem: Problem) -> Environment | None:
        if None in self.environments or not self.environments:
            return self.environments.get(None)
        name = problem.columns.get(ENVIRONMENT)
        require(
            isinstance(name, str) and name in self.environments,
            f"Problem {problem.id} has {name!r:.80} in its {ENVIRONMENT} column. Name one of "
            f"{listed(list(map(str, self.environments)))}.",
        )
        return self.environments[name]

    def schemas(self, problem: Problem) -> list[Schema]:
        environment = self.environment_of(problem)
        return [*self.function_schemas, *(environment.schemas.values() if environment else ())]

    def without_environments(self) -> "Toolbox | None":
        return replace(self, environments={}) if self.functions else None

    def identity(self) -> dict[str, Any]:
        """Returns what the model can see of the tools, and the limits that shape a conversation."""
        limits = {name: getattr(self.config, name) for name in ("max_turns", "max_output_characters")}
        environments = {key or one.name: list(one.schemas.values()) for key, one in self.environments.items()}
        return {"functions": self.function_schemas, "environments": environments, **limits}


def load_toolbox(
    config: ToolsConfig,
    tools: Sequence[Tool | str] | None = None,
    environment_factory: Factory | Mapping[str, Factory] | str | None = None,
) -> Toolbox | None:
    """Returns the tools and environments that the settings or Python's arguments name, if they name any."""
    require(not (tools and config.functions), "Give tools= or the setting tools.functions, not both.")
    require(
        not (environment_factory and config.environment),
        "Give environment_factory= or the setting tools.environment, not both.",
    )
    require(isinstance(tools or [], list | tuple), "tools is a list of functions. Put the function in one.")
    given = [_imported(tool, "tools.functions") for tool in tools or config.functions]
    chosen = environment_factory or config.environment
    factories: Mapping[Any, Any] = chosen if isinstance(chosen, Mapping) else {None: chosen} if chosen else {}
    environments = {key: _environment(_imported(one, "tools.environment")) for key, one in factories.items()}
    require(given or not config.workers, "tools.workers is for tools.functions. An environment runs in this process.")
    if not (given or environments):
        return None
    schemas = list(map(_schema, given))
    names = [schema["function"]["name"] for schema in schemas]
    for own in [list(one.schemas) for one in environments.values()] or [[]]:
        twice = [name for name in names if [*names, *own].count(name) > 1]
        require(not twice, f"Two tools are called {listed(twice[:1])}. Rename one.")
    functions = dict(zip(names, given, strict=True))
    pool = WorkerPool(partial(_caller, functions), config.workers, config.timeout) if config.workers else None
    return Toolbox(config=config, functions=functions, function_schemas=schemas, environments=environments, pool=pool)


def result_text(result: object) -> str:
    """Returns a tool's result as the model reads it. As in TRL, a list may hold blocks of text."""
    blocks: Iterable[Any] = result if isinstance(result, list) and result else [None]
    if all(isinstance(block, Mapping) and block.get("type") == "text" for block in blocks):
        return "".join(str(block.get("text")) for block in blocks)
    return str(result)


def _caller(functions: Mapping[str, Tool]) -> Callable[[str, Mapping[str, Any]], str]:
    def call(name: str, arguments: Mapping[str, Any]) -> str:
        try:
            return result_text(settled(functions[name](**arguments)))
        except BaseException as error:
            raise InputError(str(error) or type(error).__name__) from None

    return call


def _imported(given: Any, key: str) -> Any:
    require(isinstance(given, str) or callable(given), f"{key} takes a function or a class, not {given!r:.80}.")
    return import_function(given, key) if isinstance(given, str) else given


def _schema(tool: Tool) -> Schema:
    from transformers.utils import get_json_schema

    try:
        return get_json_schema(tool)
    except Exception as error:
        raise InputError(
            f"The tool {getattr(tool, '__name__', tool)!s:.80} cannot be described to the model ({error}). Give each "
            "argument a type, and a line under Args: in the docstring. Begin a method's name with _ if it is no tool."
        ) from None


def _environment(factory: Factory) -> Environment:
    try:
        instance = factory()
    except Exception as error:
        raise InputError(f"The environment's factory, called with no arguments, {describe_error(error)}.") from error
    kind = type(instance)
    methods = [name for name, _ in inspect.getmembers(kind, inspect.isfunction) if not name.startswith("_")]
    require("reset" in methods, f"The environment {kind.__name__} has no method reset(self, **columns). Add one.")
    schemas = {name: _schema(getattr(instance, name)) for name in methods if name not in ("reset", "get_reward")}
    return Environment(factory=factory, name=kind.__name__, schemas=schemas, has_reward="get_reward" in methods)
