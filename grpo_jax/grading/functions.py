"""Calling a user's reward or grader, in our signature or TRL's, and checking that it gave one value a response."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from concurrent.futures import CancelledError, Future
from copy import copy, deepcopy
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any

from grpo_jax.data.columns import dataset_columns, whole_row
from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, Preempted, require
from grpo_jax.grading.behaviour import RecordedCall, problem_key
from grpo_jax.runtime.importing import import_function
from grpo_jax.runtime.preemption import interruptible
from grpo_jax.runtime.threads import describe_error, on_event_loop
from grpo_jax.runtime.workers import WorkerPool
from grpo_jax.tools.session import Conversation

_TRL_NAMES = {"completions", "prompts", "completion_ids", "environments"}
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@dataclass(frozen=True)
class TrainerState:
    """What TRL's rewards read of its trainer_state. `global_step` counts the steps that are done."""

    global_step: int = 0
    max_steps: int = 0


@dataclass(frozen=True, kw_only=True)
class RewardInputs:
    """The replies that a reward or a grader is called with. `texts` begin with `reply_start`.

    With tools, each reply is the last of one of the `conversations`. `logged` gathers what rewards pass to TRL's
    log_metric, `extras` what they pass to its log_extra, and `timed_out` the rows on which a worker was lost.
    """

    texts: Sequence[str]
    problems: Sequence[Problem]
    token_ids: Sequence[Sequence[int]] = ()
    conversations: Sequence[Conversation] = ()
    reply_start: str = ""
    state: TrainerState = TrainerState()
    logged: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    extras: dict[str, list[str]] = field(default_factory=dict)
    timed_out: set[int] = field(default_factory=set)

    @property
    def has_environments(self) -> bool:
        return any(one.environment is not None for one in self.conversations)

    def only(self, row: int) -> "RewardInputs":
        rows = slice(row, row + 1)
        own: Any = {name: getattr(self, name)[rows] for name in ("texts", "problems", "token_ids", "conversations")}
        return RewardInputs(**own, reply_start=self.reply_start, state=self.state)

    def describe(self, row: int) -> str:
        return f"row {row} (problem {self.problems[row].id})"


class UserFunction:
    """A user's reward or grader. `role` and `key` say, for messages, what it is and which setting names it."""

    def __init__(self, given: str | Callable[..., Any], *, role: str, key: str) -> None:
        require(
            isinstance(given, str) or (callable(given) and not isinstance(given, type)),
            f"A {role} is a function or its module:name, not {given!r:.80}.",
        )
        self._function = import_function(given, key) if isinstance(given, str) else given
        self.given = given
        self._pool: WorkerPool | None = None
        self._by_name, inner = isinstance(given, str), self._function
        while isinstance(inner, partial):
            inner = inner.func
        own_name = getattr(self._function, "__name__", None) or getattr(inner, "__name__", type(inner).__name__)
        self.name = given.rpartition(":")[2] if isinstance(given, str) else own_name.strip("<>")
        self.origin = given if isinstance(given, str) else f"{getattr(inner, '__module__', None)}:{self.name}"
        self.title = f"The {role} {given if isinstance(given, str) else self.name}"
        self._last_call: tuple[RewardInputs, Sequence[float]] | None = None
        try:
            self._signature = _signature(self._function)
        except ValueError:  # Compiled functions may have none.
            self._signature = inspect.signature(lambda responses, problems: None)
        parameters = self._signature.parameters
        kinds = {parameter.kind for parameter in parameters.values()}
        self._takes_any_keyword = inspect.Parameter.VAR_KEYWORD in kinds
        # TRL passes keywords alone, so a function that it can call either names one of them or takes nothing else.
        by_keyword = _TRL_NAMES & set(parameters) or kinds == {inspect.Parameter.VAR_KEYWORD}
        self.is_trl = bool(by_keyword) and not {"responses", "problems"} & set(parameters)

    def is_same_as(self, other: "UserFunction") -> bool:
        return self._function == other._function

    def use_workers(self, count: int, timeout: float) -> None:
        """Has it called in other processes, once for each reply."""
        alone = copy(self)
        self._pool = WorkerPool(lambda: alone._call_in_worker, count, timeout)

    def reads(self, *names: str) -> bool:
        """Whether it has a parameter of any of these names."""
        return not set(names).isdisjoint(self._signature.parameters)

    def check_arguments(self, problems: Sequence[Problem], *, with_environments: bool = False) -> None:
        """Refuses problems that lack a column which it asks for."""
        one_of_each = list({tuple(problem.columns): problem for problem in problems}.values())
        conversations = [Conversation(prompt=[], completion=[], environment=object())] * len(one_of_each)
        positional, keywords = self._arguments(
            RewardInputs(
                texts=[""] * len(one_of_each), problems=one_of_each, conversations=conversations * with_environments
            )
        )
        try:
            self._signature.bind(*positional, **keywords)
        except TypeError as error:
            columns = ", ".join(dict.fromkeys(name for problem in one_of_each for name in whole_row(problem)))
            raise InputError(
                f"{self.title} cannot be called: {error}. Write f(responses, problems), or as for TRL "
                f"f(completions, **kwargs) with any of prompts, completion_ids and the columns ({columns})."
            ) from None

    def start(self, replies: RewardInputs) -> Callable[[], list[Any]]:
        """Calls the function, and returns what waits for its values, so that async functions can run at once."""
        if self._pool:
            return partial(self._call_workers, self._pool, replies)
        pending = self._call(replies)

        def values() -> list[Any]:
            if (error := _error_of(pending)) is None:
                return self._listed(pending.result(), len(replies.texts))
            rows = (row for row in range(len(replies.texts)) if _error_of(self._call(replies.only(row))) is not None)
            place = next((f" for {replies.describe(row)}" for row in rows), "")
            raise InputError(f"{self.title} {describe_error(error)}{place}.") from error

        return values

    def remember(self, inputs: RewardInputs, values: Sequence[float]) -> None:
        """Keeps this call, unless its values are all equal and those of the kept one are not.

        An environment cannot be stored, so a call with one could not be made again.
        """
        if values and (len(set(map(str, values))) > 1 or self._last_call is None) and not inputs.has_environments:
            self._last_call = inputs, values

    def pop_recorded_call(self, most: int | None = None) -> RecordedCall | None:
        """Returns and forgets the call that was remembered, thinned to at most `most` replies."""
        if self._last_call is None:
            return None
        (inputs, values), self._last_call = self._last_call, None
        rows = slice(None, None, math.ceil(len(values) / (most or len(values))))
        return RecordedCall(
            texts=list(inputs.texts[rows]),
            problems=list(map(problem_key, inputs.problems[rows])),
            token_ids=[list(map(int, ids)) for ids in inputs.token_ids[rows]] if self.is_trl else [],
            conversations=[(one.prompt, one.completion) for one in inputs.conversations[rows]],
            reply_start=inputs.reply_start,
            global_step=inputs.state.global_step,
            max_steps=inputs.state.max_steps,
            values=[None if math.isnan(value) else value for value in values[rows]],
        )

    def _call_workers(self, pool: WorkerPool, replies: RewardInputs) -> list[Any]:
        """Returns each reply's value. One that ran out of time or crashed its worker gains nothing by that."""
        values = []
        for row, found in enumerate(interruptible(lambda: pool.map(map(replies.only, range(len(replies.texts)))))):
            value, logged, extras = found or (0, {}, {})
            values.append(value)
            if found is None:
                replies.timed_out.add(row)
            for name, own in logged.items():
                replies.logged[name] += own
            for name, own in extras.items():
                replies.extras.setdefault(name, [""] * len(replies.texts))[row] = "".join(own[:1])
        least = min([0, *(float(value) for value in values if isinstance(value, Real))])
        return [least if row in replies.timed_out else value for row, value in enumerate(values)]

    def _call_in_worker(self, reply: RewardInputs) -> tuple[Any, Mapping[str, list[float]], Mapping[str, list[str]]]:
        if (error := _error_of(call := self._call(reply))) is not None:
            raise InputError(f"{self.title} {describe_error(error)} for problem {reply.problems[0].id}.")
        return self._listed(call.result(), 1)[0], reply.logged, reply.extras

    def _call(self, replies: RewardInputs) -> Future[Any]:
        positional, keywords = self._arguments(replies)
        done: Future[Any] = Future()
        try:
            result = interruptible(lambda: self._function(*positional, **keywords))
        except (KeyboardInterrupt, Preempted):
            raise
        except BaseException as error:  # sys.exit() in a reward must not pass for the end of the run.
            done.set_exception(error)
            return done
        if inspect.isawaitable(result):
            return on_event_loop(result)
        done.set_result(result)
        return done

    def _arguments(self, replies: RewardInputs) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # A function that takes items out of a column's list must not spoil it for the next response.
        problems = [deepcopy(one) if one.columns or one.messages else one for one in replies.problems]
        parameters = self._signature.parameters
        needed = [name for name, one in parameters.items() if one.default is one.empty and one.kind in _NAMED]
        keywords = _trl_keywords(replies, problems, needed) if self.is_trl else {}
        # In reward.function, our two arguments have always been free to go by such names as (completions, tasks).
        ours = self._by_name and len(needed) == 2 and needed[1] not in keywords and not self._takes_any_keyword
        if ours or not self.is_trl:
            return (list(replies.texts), problems), {}
        bound = self._function.keywords if isinstance(self._function, partial) else {}
        wanted = [name for name in keywords if name not in bound and (self._takes_any_keyword or name in parameters)]
        return (), {name: keywords[name] for name in wanted}

    def _listed(self, result: Any, count: int) -> list[Any]:
        values = result.tolist() if hasattr(result, "tolist") else result
        require(
            hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping | Set),
            f"{self.title} returned a {type(values).__name__}. Return a list with one value a response.",
        )
        require(
            len(values) == count,
            f"{self.title} returned {len(values)} values for {count} responses. Return one value a response.",
        )
        return list(values)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """A decorator's wrapper that only passes its arguments on has the signature of the function within."""
    signature = inspect.signature(function)
    if inspect.isfunction(function) and not any(one.kind in _NAMED for one in signature.parameters.values()):
        held = inspect.getclosurevars(function).nonlocals.values()
        within = [one for one in held if inspect.isfunction(one) and one is not function]
        if len(within) == 1 and len(signature.parameters) == 2:
            return _signature(within[0])
    return signature


def _trl_keywords(replies: RewardInputs, problems: Sequence[Problem], needed: Sequence[str]) -> dict[str, Any]:
    written = [text.removeprefix(replies.reply_start) for text in replies.texts]
    keywords = dataset_columns(problems, needed) | {
        "prompts": [list(problem.messages) or problem.question for problem in problems],
        "completions": [
            [{"role": "assistant", "content": text}] if problem.messages else text
            for text, problem in zip(written, problems, strict=True)
        ],
        "completion_ids": [list(ids) for ids in replies.token_ids or [()] * len(written)],
        "trainer_state": replies.state,
        "log_metric": lambda name, value: replies.logged[str(name)].append(float(value)),
        "log_extra": lambda column, values: replies.extras.update({str(column): list(map(str, values))}),
    }
    if conversations := replies.conversations:
        keywords["prompts"] = deepcopy([one.prompt for one in conversations])
        keywords["completions"] = deepcopy([one.completion for one in conversations])
    if replies.has_environments:
        keywords["environments"] = [one.environment for one in conversations]
        keywords["environment_rewards"] = [one.reward for one in conversations]
    return keywords


def _error_of(call: Future[Any]) -> BaseException | None:
    """Waits for the call to end."""
    try:
        return interruptible(call.exception)
    except CancelledError as error:
        return error.with_traceback(None)
