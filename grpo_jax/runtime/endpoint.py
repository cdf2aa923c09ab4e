"""A client for OpenAI-style endpoints, with retries. It keeps the API key out of all that is stored or printed."""

import math
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar
from urllib.parse import urlsplit

import httpx2
import tenacity
from pydantic import BaseModel, Field, ValidationError

from grpo_jax.errors import InputError, require

OPENAI_HOST, OPENAI_KEY_VARIABLE = "api.openai.com", "OPENAI_API_KEY"
HIDDEN = "[key]"
# A shorter key, such as EMPTY or x, is a placeholder that honest text may hold too.
SHORTEST_SECRET = 8
# A completion is graded, so it takes a piece of the key that no honest text holds to change it.
SHORTEST_ECHO = 16
QUOTED_CHARACTERS = 300
LONGEST_WAIT = 8.0
# A prompt that is too long, or that a filter stops, gets one of these. So does a setting that the server rejects.
REFUSALS = (400, 413, 422)
PASSING_FAULTS = (408, 409, 429)

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class EndpointConfig:
    """How to call an endpoint. With no `api_key_variable`, only OpenAI itself is sent a key."""

    api_key_variable: str | None = None
    timeout: float = 120.0
    retries: int = 5
    concurrency: int = 8

    group: ClassVar[str]

    def __post_init__(self) -> None:
        # Settings are stored with a run, so one that holds the key is refused, and no message here repeats a value.
        name = self.api_key_variable
        require(
            name is None or re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) or name in os.environ,
            f"{self.group}.api_key_variable is the name of an environment variable, such as {OPENAI_KEY_VARIABLE}, "
            "and never the key itself.",
        )
        require(0 < self.timeout < math.inf, f"{self.group}.timeout must be a positive number of seconds.")
        require(self.retries >= 0, f"{self.group}.retries must be 0 or more.")
        require(self.concurrency >= 1, f"{self.group}.concurrency must be at least 1.")

    def require_storable(self, url: str, title: str) -> None:
        """Refuses an address that is not a web address, or that holds a secret."""
        require(_is_web_address(url), f"{title} must be an http or https address, most often ending in /v1.")
        keys = (os.environ.get(name, "").strip() for name in (self.api_key_variable or "", OPENAI_KEY_VARIABLE))
        require(
            not re.search(r"//[^/]*@|[?#]", url)
            and not any(len(key) >= SHORTEST_SECRET and key in url for key in keys),
            f"{title} is stored with the run, so it may hold no key, password or query. "
            f"Put the key in the environment variable that {self.group}.api_key_variable names.",
        )


class RequestRefused(Exception):
    """The server will not take this one request. It holds the server's answer."""


class _PassingFault(Exception):
    def __init__(self, fault: str, wait: float | None = None) -> None:
        super().__init__(fault)
        self.wait = wait


class _Chunk(BaseModel):
    type: str = "text"
    text: Any = None


class _Message(BaseModel):
    content: str | list[str | _Chunk] | None = None
    reasoning_content: str | None = None
    reasoning: Any = None


class _Choice(BaseModel):
    message: _Message | None = None
    text: str | None = None
    finish_reason: str | None = None


class _Body(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class ServerReply:
    """One completion. `thinking` is what a server's reasoning parser took out of the text."""

    text: str
    thinking: str
    cut_off: bool
    tokens: int | None


class Endpoint:
    """One server. `title` names it in messages, and `check` says which settings to look at if it cannot be reached."""

    def __init__(self, url: str, config: EndpointConfig, *, title: str, check: str) -> None:
        self._url, self._config, self._title, self._check = url.rstrip("/"), config, title, check
        to_openai = urlsplit(url).scheme == "https" and urlsplit(url).hostname == OPENAI_HOST
        self._variable = config.api_key_variable or (OPENAI_KEY_VARIABLE if to_openai else "")
        self._key = os.environ.get(self._variable, "").strip()
        require(
            self._key or not config.api_key_variable,
            f"The environment variable that {config.group}.api_key_variable names is not set. Export the key in it.",
        )
        require(
            re.fullmatch(r"[!-~]*", self._key),
            f"The key in {self._variable} holds a space or a character that no key has. Set it again.",
        )
        self._client = httpx2.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=config.timeout,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
        )
        self._stopping, self._length_name = threading.Event(), "max_tokens"

    def complete(self, request: dict[str, Any]) -> ServerReply:
        """Sends a request with `messages` as a chat, and one with a `prompt` as a text to go on with."""
        path, name = "chat/completions" if "messages" in request else "completions", self._length_name
        body = {name if key == "max_tokens" else key: value for key, value in request.items()}
        try:
            return self._retried(lambda: self._read_reply(self._send("POST", path, body)), self._config.retries)
        except RequestRefused as refusal:
            if "max_tokens" not in body or "max_completion_tokens" not in str(refusal):
                raise
        self._length_name = "max_completion_tokens"
        return self.complete(request)

    def model_names(self) -> list[str]:
        """Returns the models that it serves, or none if it does not say."""

        def ask() -> list[str]:
            response = self._send("GET", "models", may_lack=True)
            try:
                return [str(model["id"]) for model in response.json()["data"]]
            except (ValueError, KeyError, TypeError):
                return []

        return self._retried(ask, self._config.retries)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[tuple[int, Result]]:
        """Yields each item's index and result as it arrives. After a fault no request starts, and the others end."""
        threads = ThreadPoolExecutor(self._config.concurrency)

        def guarded(item: Item) -> Result:
            try:
                return work(item)
            except BaseException:
                self._stopping.set()
                raise

        try:
            futures, fault = {threads.submit(guarded, item): index for index, item in enumerate(items)}, None
            for future in as_completed(futures):
                if (error := future.exception()) is None:
                    yield futures[future], future.result()
                elif not isinstance(error, CancelledError):
                    fault = fault or error
            if fault:
                raise fault
        finally:
            self._stopping.set()
            threads.shutdown(cancel_futures=True)
            self._stopping.clear()

    def _retried(self, call: Callable[[], Result], retries: int) -> Result:
        backoff = tenacity.wait_exponential(multiplier=0.5, max=LONGEST_WAIT)

        def wait(state: Any) -> float:
            asked = state.outcome.exception().wait
            return backoff(state) if asked is None else asked

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_PassingFault),
            stop=tenacity.stop_after_attempt(retries + 1),
            wait=wait,
            sleep=self._stopping.wait,  # type: ignore[arg-type]  # A stop ends the wait.
            reraise=True,
        )
        try:
            return retrying(call)
        except _PassingFault as fault:
            raise InputError(f"{self._title} {fault}.") from None

    def _send(self, method: str, path: str, body: Any = None, *, may_lack: bool = False) -> httpx2.Response:
        group = self._config.group
        if self._stopping.is_set():
            raise CancelledError
        try:
            response = self._client.request(method, f"{self._url}/{path}", json=body)
        except httpx2.TimeoutException:
            hint = f"Raise {group}.timeout or lower {group}.concurrency"
            raise _PassingFault(f"gave no reply in {self._config.timeout:g} s. {hint}") from None
        except httpx2.HTTPError as error:
            raise _PassingFault(f"cannot be reached ({self._quote(str(error))}). Check {self._check}") from None
        status = response.status_code
        if response.is_success or (may_lack and status in (*REFUSALS, 404, 405, 501)):
            return response
        answer = f"answered {status} ({self._quote(response.text)})"
        if status in REFUSALS:
            raise RequestRefused(answer)
        if status in PASSING_FAULTS or status >= 500:
            hint = f"Check your quota, lower {group}.concurrency or raise {group}.retries"
            asked = response.headers.get("Retry-After", "")
            wait = min(float(asked), 60.0) if asked.isdecimal() else None
            raise _PassingFault(f"{answer}. {hint if status == 429 else 'Check the server'}", wait)
        hint = f"Check {self._check}"
        if status in (401, 403):
            named = f"Check the key in the environment variable {self._variable}"
            hint = named if self._variable else f"No key was sent: name its variable in {group}.api_key_variable"
        raise InputError(f"{self._title} {answer}. {hint}.")

    def _read_reply(self, response: httpx2.Response) -> ServerReply:
        try:
            body = _Body.model_validate_json(response.content)
        except ValidationError:
            body = None
        if body is None or (body.choices[0].message is None and body.choices[0].text is None):
            raise _PassingFault(f"sent no chat completion ({self._quote(response.text)}). Check {self._check}")
        choice = body.choices[0]
        if choice.finish_reason in ("abort", "error"):
            raise _PassingFault(f"broke off a reply ({choice.finish_reason}). Check the server")
        message = choice.message or _Message(content=choice.text)
        parts = message.content if isinstance(message.content, list) else [message.content or ""]
        chunks = [_Chunk(text=part) if isinstance(part, str) else part for part in parts]
        text = "".join(one.text for one in chunks if one.type in ("text", "output_text") and isinstance(one.text, str))
        thinking = message.reasoning_content or (message.reasoning if isinstance(message.reasoning, str) else "")
        return ServerReply(
            text=self._without_key(text, SHORTEST_ECHO),
            thinking=self._without_key(thinking, SHORTEST_ECHO),
            cut_off=choice.finish_reason in ("length", "content_filter"),
            tokens=(body.usage or {}).get("completion_tokens"),
        )

    def _without_key(self, text: str, shortest: int = SHORTEST_SECRET) -> str:
        """Hides each word that holds a long enough piece of the key, since a server may echo it escaped or cut."""
        length = max(SHORTEST_SECRET, min(shortest, len(self._key)))
        starts = range(len(self._key) - length + 1)
        pieces = "|".join(re.escape(self._key[start : start + length]) for start in starts)
        if not (pieces and re.search(pieces, text)):
            return text
        return re.sub(r"\S+", lambda word: HIDDEN if re.search(pieces, word[0]) else word[0], text)

    def _quote(self, text: str) -> str:
        if self._key:
            text = re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)", HIDDEN, text)
        line = " ".join(self._without_key(text).split())[:QUOTED_CHARACTERS]
        return "".join(character if character.isprintable() else "?" for character in line)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        well_formed = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return well_formed and url.isprintable() and " " not in url
