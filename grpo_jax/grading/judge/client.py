"""A model behind an OpenAI-compatible endpoint. Each reply is saved as it arrives, and is never asked for twice."""

import json
import math
import os
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError, require
from grpo_jax.grading.judge.secret import HIDDEN, SHORTEST_SECRET, hide_key, read_key
from grpo_jax.runtime.storage import fingerprint, write_json

CACHE_VERSION = 1
DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"
_QUOTED_CHARACTERS = 300
# A problem that is too long, or that a filter stops, gets one of these. So does a setting that the server rejects.
_REFUSALS = (400, 413, 422)
MOST_REFUSALS_IN_A_ROW = 20

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class JudgeConfig:
    """`retries` is for a request that fails, and `attempts` for a reply that arrives but cannot be read.

    A `max_tokens` or `temperature` of None is left out of the request, for models that refuse it.
    """

    url: str | None = None
    model: str | None = None
    api_key_variable: str = DEFAULT_KEY_VARIABLE
    timeout: float = 120.0
    retries: int = 5
    attempts: int = 3
    concurrency: int = 8
    max_tokens: int | None = 2048
    temperature: float | None = 0.7

    def __post_init__(self) -> None:
        # Settings are stored with a run, so one that holds the key is refused, and no message here repeats a value.
        require(
            re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.api_key_variable) or self.api_key_variable in os.environ,
            f"judge.api_key_variable is the name of an environment variable, such as {DEFAULT_KEY_VARIABLE}, "
            "and never the key itself.",
        )
        require(bool(self.url) == bool(self.model), "Set judge.url and judge.model together. Neither has a default.")
        if self.url:
            require(_is_web_address(self.url), "judge.url must be an http or https address, most often ending in /v1.")
            key = read_key(self.api_key_variable)
            require(
                not re.search(r"//[^/]*@|[?#]", self.url) and (len(key) < SHORTEST_SECRET or key not in self.url),
                "judge.url is stored with the run, so it may hold no key, password or query. "
                "Put the key in the environment variable that judge.api_key_variable names.",
            )
        require(0 < self.timeout < math.inf, "judge.timeout must be a positive number of seconds.")
        require(self.retries >= 0, "judge.retries must be 0 or more.")
        require(self.attempts >= 1, "judge.attempts must be at least 1.")
        require(self.concurrency >= 1, "judge.concurrency must be at least 1.")
        require(self.max_tokens is None or self.max_tokens >= 1, "judge.max_tokens must be at least 1, or null.")
        require(self.temperature is None or 0 <= self.temperature <= 2, "judge.temperature must be 0 to 2, or null.")

    @property
    def configured(self) -> bool:
        return bool(self.url)


class _RefusalError(Exception):
    """Holds the server's answer to a request that it will not take."""


class _Chunk(BaseModel):
    type: str = "text"
    text: Any = None


class _Message(BaseModel):
    content: str | list[str | _Chunk] | None = None

    @property
    def text(self) -> str:
        """Chunks of other types hold the model's thinking, or no text."""
        if not isinstance(self.content, list):
            return self.content or ""
        chunks = (_Chunk(text=chunk) if isinstance(chunk, str) else chunk for chunk in self.content)
        return "".join(one.text for one in chunks if one.type in ("text", "output_text") and isinstance(one.text, str))


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Completion(BaseModel):
    """The part of a body that is read. The client itself checks none of it."""

    choices: list[_Choice] = Field(min_length=1)


class Judge:
    def __init__(self, config: JudgeConfig, cache_dir: Path) -> None:
        require(
            config.configured, "This needs a judge. Set judge.url to an OpenAI-compatible endpoint, and judge.model."
        )
        self.config = config
        self._cache_dir = cache_dir
        self._key = read_key(config.api_key_variable)
        self._client: Any = None
        self._client_lock = threading.Lock()
        self._request_locks: dict[str, threading.Lock] = {}
        self._stopping = threading.Event()
        self._refused: dict[str, list[str]] = {}

    @property
    def notes(self) -> list[str]:
        """They name the problems that the server refused."""
        return [
            f"The judge {answer} for {'problem' if len(ids) == 1 else 'problems'} {', '.join(sorted(ids))}, "
            f"and {'it is' if len(ids) == 1 else 'they are'} left out."
            for answer, ids in sorted(self._refused.items())
        ]

    def map(
        self, work: Callable[[Problem], Result], problems: Sequence[Problem], on_done: Callable[[], None]
    ) -> list[Result | None]:
        """Results in order, with None for a problem that the server refuses.

        After any other failure no request starts, and those under way are still saved.
        """
        refusals = count(1)

        def unless_refused(problem: Problem) -> Result | None:
            nonlocal refusals
            try:
                result = work(problem)
            except _RefusalError as refusal:
                # One after another, they are no longer the problems' fault.
                if next(refusals) >= min(MOST_REFUSALS_IN_A_ROW, len(problems)):
                    raise InputError(f"The judge at {self.config.url} {refusal}. {self._cure(400)}.") from None
                self._refused.setdefault(str(refusal), []).append(problem.id)
                return None
            refusals = count(1)
            return result

        def guarded(problem: Problem) -> Result | None:
            try:
                return unless_refused(problem)
            except InputError as error:
                self._stopping.set()
                raise InputError(
                    f"{error} It stopped at problem {problem.id}. Finished replies are saved, "
                    "and the same command goes on from them."
                ) from None

        threads = ThreadPoolExecutor(self.config.concurrency)
        try:
            futures = [threads.submit(guarded, problem) for problem in problems]
            for future in as_completed(futures):
                if not isinstance(future.exception(), CancelledError):
                    future.result()
                    on_done()
            return [future.result() for future in futures]
        finally:
            self._stopping.set()
            threads.shutdown(cancel_futures=True)
            self._stopping.clear()

    def ask_until(self, read: Callable[[str], Result | None], system: str, user: str) -> Result | None:
        """The first reply that `read` makes sense of. Each attempt is worded anew, or a greedy server would repeat."""
        for attempt in range(1, self.config.attempts + 1):
            reminder = f"\n\nThis is attempt {attempt}: keep exactly to the form that is asked for." * (attempt > 1)
            if (result := read(self.ask(system, user + reminder))) is not None:
                return result
        return None

    def ask(self, system: str, user: str) -> str:
        """The reply without its thinking. One that was cut off is empty, since its last word may not be its verdict."""
        limits = {"max_tokens": self.config.max_tokens, "temperature": self.config.temperature}
        request = {
            "model": self.config.model,
            "messages": [{"role": "system", "content": system}, {"role": "user", "content": user}],
            **{name: value for name, value in limits.items() if value is not None},
        }
        name = fingerprint(request)
        path = self._cache_dir / f"{name}.json"
        with self._request_locks.setdefault(name, threading.Lock()):
            saved = _read_saved(path)
            if saved is None:
                choice = self._complete(request)
                saved = {
                    "format_version": CACHE_VERSION,
                    "model": self.config.model,
                    "text": hide_key(choice.message.text, self._key),
                    "cut_off": choice.finish_reason in ("length", "content_filter"),
                }
                write_json(path, saved)
        return "" if saved["cut_off"] else saved["text"].rpartition("</think>")[2].strip()

    def _complete(self, request: dict[str, Any]) -> _Choice:
        import openai

        refused = False
        for _ in range(self.config.retries + 1):
            if self._stopping.is_set():
                raise CancelledError
            try:
                body = self._connect().chat.completions.with_raw_response.create(**request).content
                return _Completion.model_validate_json(body).choices[0]
            except ValidationError:  # The client retries every passing fault but this one.
                fault = f"sent no chat completion ({self._quote(body.decode(errors='replace'))}). Check judge.url"
            except openai.APIStatusError as error:
                fault = f"answered {error.status_code} ({self._quote(error.response.text)})"
                refused = error.status_code in _REFUSALS
                fault += "" if refused else f". {self._cure(error.status_code)}"
                break
            except openai.APITimeoutError:
                fault = f"gave no reply in {self.config.timeout:g} s. Raise judge.timeout or lower judge.concurrency"
                break
            except openai.APIConnectionError as error:
                fault = f"cannot be reached ({self._quote(str(error.__cause__))}). Check judge.url and the server"
                break
        # Raised out here so that the client's error, which may hold the key, is not chained to it.
        raise _RefusalError(fault) if refused else InputError(f"The judge at {self.config.url} {fault}.")

    def _connect(self) -> Any:
        import openai

        require(
            self._key or self.config.api_key_variable == DEFAULT_KEY_VARIABLE,
            "The environment variable that judge.api_key_variable names is not set. Export the key in it.",
        )
        require(
            re.fullmatch(r"[!-~]*", self._key),
            f"The key in {self.config.api_key_variable} holds a space or a character that no key has. Set it again.",
        )
        with self._client_lock:
            self._client = self._client or openai.OpenAI(
                base_url=self.config.url,
                api_key=self._key or "none",  # A local server needs no key, but the client does.
                timeout=self.config.timeout,
                max_retries=self.config.retries,
            )
        return self._client

    def _cure(self, status: int) -> str:
        if status in (401, 403):
            return f"Check the key in the environment variable {self.config.api_key_variable}"
        if status == 429:
            return "Check your quota, lower judge.concurrency or raise judge.retries"
        if status >= 500:
            return "Check the server"
        return "Check judge.url and judge.model; set judge.max_tokens or judge.temperature to null if it is refused"

    def _quote(self, text: str) -> str:
        if self._key:
            text = re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)", HIDDEN, text)
        line = " ".join(hide_key(text, self._key).split())[:_QUOTED_CHARACTERS]
        return "".join(character if character.isprintable() else "?" for character in line)


def _read_saved(path: Path) -> dict[str, Any] | None:
    """None for a reply that is absent, or that a crash left incomplete."""
    try:
        saved = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    require(
        isinstance(saved, dict) and saved.get("format_version") == CACHE_VERSION,
        f"{path} is not a judge's reply of format {CACHE_VERSION}. Upgrade grpo_jax, or delete the file.",
    )
    return saved


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        well_formed = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return well_formed and url.isprintable() and " " not in url
