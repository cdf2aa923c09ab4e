"""One rollout's use of the tools: its own environment, and its calls with their errors and deadlines."""

import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from grpo_jax.data.columns import dataset_columns
from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, require
from grpo_jax.runtime.preemption import interruptible
from grpo_jax.runtime.threads import CallThread, describe_error, on_event_loop, settled
from grpo_jax.runtime.workers import WorkerLost
from grpo_jax.tools.toolbox import ENVIRONMENT, Toolbox, result_text

Message = dict[str, Any]
# How long a call that is past its deadline has to give its thread back.
GRACE_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class Conversation:
    """A rollout with tools, in TRL's form. `completion` holds the model's messages and the tools' in turn.

    `reward` is what the environment's get_reward gave. `errors` counts the `calls` that failed.
    """

    prompt: list[Message]
    completion: list[Message]
    environment: Any = None
    reward: Any = None
    calls: int = 0
    errors: int = 0

    @property
    def messages(self) -> list[Message]:
        return [*self.prompt, *self.completion]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"environment": None}  # An environment stays in the process that made it.


class ToolSession:
    """Runs one rollout's tools. All of its synchronous code runs on one thread, as a database's connection may ask."""

    def __init__(self, toolbox: Toolbox, problem: Problem) -> None:
        self._toolbox, self._problem, self._kind = toolbox, problem, toolbox.environment_of(problem)
        self.environment: Any = None
        self.calls = self.errors = 0
        self._lost_thread = False
        self._made = self._thread.submit(self._kind.factory) if self._kind else None

    def start_reset(self) -> Callable[[], Problem]:
        """Resets the environment, and returns what waits for the problem with the observation after its prompt.

        Only an async reset is left running, since others may seed a generator that they all share.
        """
        problem = self._problem
        if self._made is None:
            return lambda: problem
        chat = problem.messages or ({"role": "user", "content": problem.question},)
        self.environment = self._finish(self._made, "factory")
        parameters = inspect.signature(self.environment.reset).parameters
        takes_all = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        row = {name: values[0] for name, values in dataset_columns([deepcopy(problem)]).items()}
        row["prompt"] = deepcopy(list(chat))
        if None not in self._toolbox.environments:
            del row[ENVIRONMENT]
        columns = {name: value for name, value in row.items() if takes_all or name in parameters}
        returned = self._finish(self._thread.submit(partial(self.environment.reset, **columns)), "reset")
        pending = on_event_loop(returned) if inspect.isawaitable(returned) else None

        def asked() -> Problem:
            *earlier, last = chat
            observed = self._finish(pending, "reset") if pending else returned
            content = last["content"] + ("" if observed is None else result_text(observed))
            require(content.strip(), f"Problem {problem.id} has no prompt, and its environment's reset returned none.")
            return replace(problem, messages=(*earlier, {**last, "content": content}))

        return asked

    def answer(self, calls: Sequence[Any]) -> list[Message]:
        """Returns a message for each call. Synchronous tools run in order, and async ones at once."""
        waits = [self._start(call) for call in calls]
        return [result() for result in waits]

    def refuse(self, name: str, error: str) -> Message:
        self.errors += 1
        return self._message(name, {"error": error})

    def start_reward(self) -> Callable[[], Any]:
        """Calls get_reward, if there is one, and returns what waits for its value."""
        if not (self._kind and self._kind.has_reward):
            return lambda: None
        pending = self._thread.submit(lambda: settled(self.environment.get_reward()))
        if not self._lost_thread:
            return partial(self._finish, pending, "get_reward")
        # The call that still hangs may hold what get_reward needs, and the model must not be able to end the run.
        timeout = self._toolbox.config.timeout
        return lambda: pending.result() if wait([pending], timeout).done and not pending.exception() else 0.0

    @cached_property
    def _thread(self) -> CallThread:
        return CallThread()

    def _start(self, call: Any) -> Callable[[], Message]:
        """Starts a call, and returns what waits for its message."""
        toolbox, function = self._toolbox, call.get("function") if isinstance(call, Mapping) else None
        name, arguments = (
            function.get(key) if isinstance(function, Mapping) else None for key in ("name", "arguments")
        )
        if not (isinstance(name, str) and isinstance(arguments or {}, Mapping)):
            return partial(self.refuse, "unknown", "A call needs a name, and an object of arguments.")
        if name not in toolbox.functions and not (self._kind and name in self._kind.schemas):
            return partial(self.refuse, name, f"Tool {name} not found.")
        arguments, deadline = deepcopy(arguments or {}), time.monotonic() + toolbox.config.timeout
        if toolbox.pool and name in toolbox.functions:  # The pool keeps the time, from when a worker is free.
            return partial(self._result, name, CallThread().submit(partial(toolbox.pool.call, name, arguments)), None)
        tool = toolbox.functions.get(name) or getattr(self.environment, name)
        pending = self._thread.submit(partial(tool, **arguments))
        if not wait([pending], toolbox.config.timeout).done:
            self._thread.abort()
            if not wait([pending], GRACE_SECONDS).done:
                self._thread, self._lost_thread = CallThread(), True
            return partial(self._result, name, Future(), deadline)
        if pending.exception() is None and inspect.isawaitable(pending.result()):
            pending = on_event_loop(pending.result())
        return partial(self._result, name, pending, deadline)

    def _result(self, name: str, pending: Future[Any], deadline: float | None) -> Message:
        if not wait([pending], deadline and max(0, deadline - time.monotonic())).done:
            pending.cancel()
            return self.refuse(name, f"The tool took longer than {self._toolbox.config.timeout:g} s.")
        try:
            return self._message(name, pending.result())
        except WorkerLost as lost:
            return self.refuse(name, f"The tool {lost}.")
        except BaseException as error:
            return self.refuse(name, str(error) or type(error).__name__)

    def _message(self, name: str, result: object) -> Message:
        text, most = result_text(result), self._toolbox.config.max_output_characters
        cut = f"… ({len(text) - most:,} more characters)" * (len(text) > most)
        self.calls += 1
        # A lone surrogate could be neither tokenised nor stored.
        return {"role": "tool", "name": name, "content": (text[:most] + cut).encode(errors="replace").decode()}

    def _finish(self, pending: Future[Any], part: str) -> Any:
        """Waits for the user's part of the environment, whose fault is not the model's and ends the run."""
        assert self._kind
        if (error := interruptible(pending.exception)) is not None:
            what = f"The {part} of the environment {self._kind.name} {describe_error(error)}"
            raise InputError(f"{what} for problem {self._problem.id}.") from error
        return pending.result()
