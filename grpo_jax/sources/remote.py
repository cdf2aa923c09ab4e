"""Models that run elsewhere: behind an OpenAI-style endpoint, or wherever the user answers a file of prompts.

Both are asked in that API's terms, and the run keeps each reply under its request's id, so nothing is asked twice.
"""

import time
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import as_chat
from grpo_jax.errors import InputError, RepliesNeeded, listed, require
from grpo_jax.grading.grader import Grade
from grpo_jax.grading.verifier import Verifier, begin_in_thinking
from grpo_jax.runs import store
from grpo_jax.runs.prediction_files import read_predictions
from grpo_jax.runs.prediction_problems import described_problems, matched
from grpo_jax.runs.prediction_rows import PredictionFile
from grpo_jax.runtime import hosts
from grpo_jax.runtime.endpoint import Endpoint, EndpointConfig, RequestRefused
from grpo_jax.runtime.storage import fingerprint
from grpo_jax.sampling.rollouts import until_stop
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.sources.source import ArmSource, GenerationRequest, Response
from grpo_jax.tools.session import Conversation

SECONDS_BETWEEN_SAVES = 10
# Servers have defaults of their own for these, or take the model's. A repetition penalty changes greedy replies too.
PLAIN_SAMPLING = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0, "repeat_penalty": 1.0}

# The body of a request for one completion, by its id.
Prompts = Mapping[str, dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class ServerConfig(EndpointConfig):
    """How to call served models. `extensions` sends the fields that vLLM, SGLang and llama.cpp add to OpenAI's.

    Where models are on several hosts, `api_key_hosts` lists those that the key is for.
    """

    timeout: float = 600.0
    retries: int = 20
    concurrency: int = 32
    extensions: bool = True
    api_key_hosts: tuple[str, ...] = ()

    group = "server"

    def for_url(self, url: str, others: Iterable[str]) -> "ServerConfig":
        """Returns the settings for one server, which have the key only if it is meant for that host."""
        host, found = urlsplit(url).hostname, sorted({str(urlsplit(one).hostname) for one in (url, *others)})
        require(
            self.api_key_hosts or not self.api_key_variable or len(found) == 1,
            f"The models are on several hosts ({listed(found)}). List those of the key in server.api_key_hosts.",
        )
        return replace(self, api_key_variable=None) if self.api_key_hosts and host not in self.api_key_hosts else self


@dataclass(frozen=True, kw_only=True)
class StoredReply:
    """What a model wrote in answer to the request with this id."""

    id: str
    text: str
    cut_off: bool | None = None
    tokens: int | None = None


class RemoteModel(ArmSource):
    """A model of which only its text is seen. Its replies are kept under `replies_dir`, if the run has a folder."""

    def __init__(self, name: str, replies_dir: Path | None) -> None:
        self.name = name
        self._folder = replies_dir and replies_dir / fingerprint(self.identity())

    def check(self, verifier: Verifier, problems: Sequence[Problem], params: SamplingParams) -> None:
        require(not verifier.tools, f"Tools run only with a model's weights, and {self.name} has none here.")
        if verifier.custom:
            require(
                not verifier.custom.function.reads("completion_ids"),
                f"{verifier.custom.function.title} reads completion_ids, and {self.name} gives only text.",
            )

    @abstractmethod
    def fetch(self, prompts: Prompts, request: GenerationRequest) -> Iterator[StoredReply]:
        """Yields a reply to each of these prompts, which are some of the request's, in any order."""

    def generate(self, request: GenerationRequest, advance: Callable[[int], None]) -> list[list[Response]]:
        start, stops = request.verifier.prompt.reply_start, request.params.stop
        replies = hosts.on_first(lambda: self._replies(request, advance))
        # Servers leave a stop string out of the reply, so none is sent and the reply is ended here.
        texts = [start + until_stop(reply.text, stops) for reply in replies]
        stopped = [any(stop in reply.text for stop in stops) for reply in replies]
        cut_off = [False if stop else reply.cut_off for reply, stop in zip(replies, stopped, strict=True)]
        problems = [problem for problem in request.problems for _ in range(request.samples)]
        grades = hosts.on_first(lambda: self.grade(request.verifier, texts, problems, [not cut for cut in cut_off]))
        responses = [
            Response(text=text, grade=grade, cut_off=cut, tokens=None if stop else reply.tokens)
            for reply, text, grade, cut, stop in zip(replies, texts, grades, cut_off, stopped, strict=True)
        ]
        return [responses[first : first + request.samples] for first in range(0, len(responses), request.samples)]

    def grade(
        self,
        verifier: Verifier,
        texts: Sequence[str],
        problems: Sequence[Problem],
        finished: Sequence[bool],
        conversations: Sequence[Conversation] = (),
    ) -> list[Grade]:
        return verifier.grade(texts, problems, finished, [begin_in_thinking(texts, finished)] * len(texts))

    def identity(self) -> dict[str, Any]:
        return {"model": {"name": self.name}}

    @cached_property
    def kept(self) -> dict[str, StoredReply]:
        files = sorted(self._folder.glob("*.jsonl")) if self._folder else []
        return {reply.id: reply for file in files for _, _, reply in store.scan_lines(StoredReply, file)}

    def _replies(self, request: GenerationRequest, advance: Callable[[int], None]) -> list[StoredReply]:
        prompts, unsaved, saved_at = prompts_of(request), list[StoredReply](), time.monotonic()
        missing = {id: body for id, body in prompts.items() if id not in self.kept}
        advance(len(prompts) - len(missing))
        try:
            for reply in self.fetch(missing, request) if missing else ():
                self.kept[reply.id] = reply
                unsaved.append(reply)
                advance(1)
                if time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES:
                    self._save(unsaved)
                    unsaved, saved_at = [], time.monotonic()
        finally:
            self._save(unsaved)
        return [self.kept[id] for id in prompts]

    def _save(self, replies: Sequence[StoredReply]) -> None:
        """Writes a file of their own, since a bucket cannot be appended to and several launches may share a model."""
        if replies and self._folder:
            store.write_lines(self._folder / f"{fingerprint(list(map(asdict, replies)))}.jsonl", replies)


class ServedModel(RemoteModel):
    """NAME@URL: a model that an OpenAI-style endpoint serves."""

    def __init__(self, model: str, url: str, config: ServerConfig, replies_dir: Path | None) -> None:
        self._model, self._config, self._title = model, config, f"The server at {url}"
        super().__init__(f"{model}@{url}", replies_dir)
        self._endpoint = Endpoint(url, config, title=self._title, check="the address, and that the server is running")

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"server": {"extensions": self._config.extensions}}

    def check(self, verifier: Verifier, problems: Sequence[Problem], params: SamplingParams) -> None:
        super().check(verifier, problems, params)
        require(
            self._config.extensions or not (verifier.prompt.reply_start and not verifier.prompt.raw),
            "OpenAI's own API cannot begin a reply for the model, so prompt.reply_start needs server.extensions=true.",
        )

    def fetch(self, prompts: Prompts, request: GenerationRequest) -> Iterator[StoredReply]:
        # llama.cpp answers to any name, so a wrong port would otherwise score another model.
        served = self._endpoint.model_names()
        require(
            self._model in served or not served,
            f"{self._title} does not serve {self._model}. It has {listed(served)}. Correct the name in NAME@URL.",
        )
        ids, start = list(prompts), request.verifier.prompt.reply_start
        extensions = PLAIN_SAMPLING | {"skip_special_tokens": False} if self._config.extensions else {}
        bodies = [{"model": self._model} | extensions | prompts[id] for id in ids]
        try:
            for index, reply in self._endpoint.map(self._endpoint.complete, bodies):
                closed = bool(reply.text) or not reply.cut_off
                thinking = f"<think>{reply.thinking}{'</think>' * closed}" if reply.thinking else ""
                text = (thinking + reply.text).removeprefix(start)  # llama.cpp repeats the start that it was given.
                yield StoredReply(id=ids[index], text=text, cut_off=reply.cut_off, tokens=reply.tokens)
        except RequestRefused as refusal:
            raise InputError(
                f"{self._title} {refusal}. Check that its context holds each prompt and sampling.max_new_tokens. If "
                f"it takes only OpenAI's own fields, set server.extensions=false. {_GOES_ON}"
            ) from None
        except InputError as error:
            raise InputError(f"{error} {_GOES_ON}") from None


_GOES_ON = "Finished replies are saved, and the same command goes on from them."


class PredictionFileModel(RemoteModel):
    """A file of predictions, which need not exist yet. The run asks the user for the replies that it lacks."""

    def __init__(self, name: str, replies_dir: Path | None) -> None:
        super().__init__(name, replies_dir)
        self._path = Path(name).expanduser()

    def check(self, verifier: Verifier, problems: Sequence[Problem], params: SamplingParams) -> None:
        """Refuses a file that contradicts the replies which the run has taken from it."""
        super().check(verifier, problems, params)
        for id, reply in self.kept.items():
            given = self._given.get((id, 0)) or self._given.get(_test_problem(id))
            require(
                given is None or given.text == reply.text,
                f"{self.name} now has another reply to {id} than this run took from it. Choose another run_dir.",
            )

    def fetch(self, prompts: Prompts, request: GenerationRequest) -> Iterator[StoredReply]:
        lacking, by_problem = [], self._answered(request.problems) if request.name == "test" else set()
        for id, body in prompts.items():
            problem = _test_problem(id)
            given = self._given.get((id, 0)) or (self._given.get(problem) if problem[0] in by_problem else None)
            if given is None:
                lacking.append({"id": id, **body})
            else:
                yield StoredReply(id=id, text=given.text, cut_off=given.cut_off, tokens=given.tokens)
        if lacking:
            raise RepliesNeeded(lacking)

    def _answered(self, test: Sequence[Problem]) -> set[str]:
        """Returns the ids of the test problems that the file answers under those ids, if their questions agree."""
        by_id = {problem.id: problem for problem in test}
        if self._file is None or not (ids := by_id.keys() & self._file.counts.keys()):
            return set()
        described = [one for one in described_problems([self._file], with_columns=False) if one.id in ids]
        found = matched(described, test, "The test split", [], in_order=False)
        require(
            all(one.question == by_id[one.id].question for one in found),
            f"{self.name} gives the test problems other ids than the test split does. Use the split's own.",
        )
        return ids

    @cached_property
    def _file(self) -> PredictionFile | None:
        return read_predictions(self._path) if self._path.exists() else None

    @cached_property
    def _given(self) -> dict[tuple[str, int], StoredReply]:
        """The file's replies, by its own id and their number among that id's."""
        if self._file is None:
            return {}
        require(
            self._file.has_responses or not self._file.graded,
            f"{self.name} has verdicts but no responses. Add a response column, or give it to the report command.",
        )
        return {
            (one.id, one.sample): StoredReply(id=one.id, text=one.response, cut_off=one.cut_off, tokens=one.tokens)
            for one in self._file.records
        }


def prompts_of(request: GenerationRequest) -> Prompts:
    """Returns one prompt for each sample of each problem. Its id is set/problem/sample/hash.

    The hash is of the whole body, so a reply to a prompt that has since changed is never taken for an answer.
    """
    config, params, prompts = request.verifier.prompt, request.params, {}
    sampling = {"max_tokens": params.max_new_tokens, "temperature": params.temperature, "top_p": params.top_p}
    sampling |= {"top_k": params.top_k} if params.top_k else {}
    for problem, rng_seed in zip(request.problems, request.rng_seeds, strict=True):
        chat, template_kwargs = list(as_chat(problem, config)), config.framing(problem)["template_kwargs"]
        asked: dict[str, Any] = {"messages": chat}
        if config.raw:
            asked = {"prompt": "\n\n".join(message["content"] for message in chat) + config.reply_start}
        elif config.reply_start:
            chat.append({"role": "assistant", "content": config.reply_start})
            asked |= {"continue_final_message": True, "add_generation_prompt": False}
        asked |= {"chat_template_kwargs": template_kwargs} if template_kwargs and not config.raw else {}
        for sample in range(request.samples):
            seed = {"seed": zlib.crc32(repr((rng_seed, sample)).encode()) >> 1} if params.temperature else {}
            body = asked | sampling | seed
            prompts[f"{request.name}/{problem.id}/{sample}/{fingerprint(body)[:8]}"] = body
    return prompts


def _test_problem(id: str) -> tuple[str, int]:
    """Returns the problem's id and the sample's number in the id of a test prompt, and for any other no problem."""
    name, _, rest = id.partition("/")
    problem, sample, _ = rest.rsplit("/", 2)
    return (problem if name == "test" else ""), int(sample)
