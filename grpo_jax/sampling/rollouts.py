"""Rollouts: problems go in, and graded replies with their tokens come out. Training and scoring share this path."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import as_chat
from grpo_jax.grading.grader import Grade
from grpo_jax.grading.verifier import Verifier
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.stream import Ids
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.models.tool_format import ToolFormat
from grpo_jax.runtime import hosts, preemption
from grpo_jax.sampling.episode import Episode
from grpo_jax.sampling.queue import Completion, Request
from grpo_jax.sampling.sampler import Sampler
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.tools.session import Conversation, ToolSession

RngSeed = tuple[int, ...]
UNGRADED = Grade(correct=False, lenient=False, timed_out=False, answer=None)


@dataclass(frozen=True, kw_only=True)
class Rollout:
    """One attempt at a problem: its tokens, its grade and, with tools, its conversation.

    `completion_ids` are all the tokens after the prompt. `loss_mask` is true for those that the model sampled, and only
    those are trained on or counted. `log_probs` are the sampler's, for each of `completion_ids`, and `entropy` is their
    mean. `text` is the last reply, with the start that the prompt wrote for the model.
    """

    problem: Problem
    text: str
    conversation: Conversation | None = None
    prompt_ids: Ids
    completion_ids: Ids
    loss_mask: Sequence[bool]
    log_probs: Sequence[float]
    entropy: float
    cut_off: bool
    grade: Grade

    @property
    def tokens(self) -> int:
        return int(np.count_nonzero(self.loss_mask))


@dataclass(frozen=True, kw_only=True)
class RolloutGenerator:
    """Samples and grades rollouts from whichever weights it is given. Without `grades`, the caller grades them."""

    tokenizer: Tokenizer
    sampler: Sampler
    verifier: Verifier
    grades: bool = True

    def generate(
        self,
        decoder: Decoder,
        problems: Sequence[Problem],
        rng_seeds: Sequence[RngSeed],
        params: SamplingParams,
        samples: int,
        advance: Callable[[int], None] = lambda count: None,
    ) -> list[list[Rollout]]:
        """Returns a group of `samples` rollouts for each problem. Each host makes its share, and gets all."""

        def roll_out(share: range) -> list[list[Rollout]]:
            own = [problems[index] for index in share for _ in range(samples)]
            prompts, episodes = list[Ids](), list[Episode]()

            def start() -> bool:
                prompts[:], episodes[:] = self._start(own, params, samples)
                return all(prompt == prompts[place - place % samples] for place, prompt in enumerate(prompts))

            # A group shares its prompt in the cache, unless its environments have each observed something else.
            size = samples if all(hosts.on_each(start)) else 1
            requests = [
                Request(
                    prompt=prompts[first],
                    rng_seed=rng_seeds[share[first // samples]],
                    first_sample=first % samples,
                    respond=partial(_respond, episodes[first : first + size]) if episodes else None,
                )
                for first in range(0, len(own), size)
            ]
            found: dict[int, Rollout] = {}

            def add(done: dict[int, Completion]) -> None:
                parts: Any = ([each[place] for place in done] if each else [] for each in (own, prompts, episodes))
                found.update(zip(done, self._graded(list(done.values()), params, *parts), strict=True))

            # The built-in grader works while the devices decode. The user's gets one call, in a fixed order.
            waiting: dict[int, Completion] = {}
            for batch in self.sampler.stream(decoder, requests, params, size):
                preemption.check()
                done = {request * size + sample: completion for request, sample, completion in batch}
                (waiting.update if self.verifier.custom or episodes else add)(done)
                advance(len(batch))
            add(dict(sorted(waiting.items())))
            return [[found[first + sample] for sample in range(samples)] for first in range(0, len(own), samples)]

        return hosts.map_across_hosts(len(problems), roll_out)

    def encode(self, problem: Problem) -> list[int]:
        return self.tokenizer.encode_prompt(as_chat(problem, self.verifier.prompt), **self.verifier.framing(problem))

    def opens_thinking(self, problem: Problem) -> bool:
        return self.tokenizer.opens_thinking(as_chat(problem, self.verifier.prompt), **self.verifier.framing(problem))

    def tool_format(self, problem: Problem) -> ToolFormat:
        return ToolFormat.of(self.tokenizer, self.verifier.framing(problem)["template_kwargs"])

    def check_tools(self, problems: Sequence[Problem]) -> None:
        """Refuses a model that cannot use the tools, and a problem that names no environment."""
        if tools := self.verifier.tools:
            for problem in {id(tools.environment_of(one)): one for one in problems}.values():
                self.tool_format(problem)

    def grade(
        self,
        texts: Sequence[str],
        problems: Sequence[Problem],
        finished: Sequence[bool],
        conversations: Sequence[Conversation] = (),
        token_ids: Sequence[Ids] = (),
    ) -> list[Grade]:
        custom, start = self.verifier.custom, self.verifier.prompt.reply_start
        reads_ids = custom and custom.function.is_trl
        token_ids = token_ids or [self.tokenizer.encode_text(text.removeprefix(start)) for text in texts if reads_ids]
        opens = {problem: not custom and self.opens_thinking(problem) for problem in set(problems)}
        in_thinking = [opens[problem] for problem in problems]
        return self.verifier.grade(texts, problems, finished, in_thinking, token_ids, conversations)

    def _start(
        self, problems: Sequence[Problem], params: SamplingParams, samples: int
    ) -> tuple[list[Ids], list[Episode]]:
        """Returns the prompt of each rollout and, with tools, its episode. Each problem is listed `samples` times."""
        tools = self.verifier.tools
        if tools is None:
            return [ids for ids in map(self.encode, problems[::samples]) for _ in range(samples)], []
        sessions = [ToolSession(tools, problem) for problem in problems]
        formats, resets = list(map(self.tool_format, problems[::samples])), [one.start_reset() for one in sessions]
        episodes = [
            self._episode(session, reset(), formats[place // samples], params.max_new_tokens, tools.config.max_turns)
            for place, (session, reset) in enumerate(zip(sessions, resets, strict=True))
        ]
        return [episode.prompt_ids for episode in episodes], episodes

    def _episode(
        self, session: ToolSession, asked: Problem, tool_format: ToolFormat, max_new_tokens: int, max_turns: int
    ) -> Episode:
        return Episode(
            session,
            tool_format,
            as_chat(asked, self.verifier.prompt),
            self.encode(asked),
            in_thinking=self.opens_thinking(asked),
            max_new_tokens=max_new_tokens,
            max_turns=max_turns,
        )

    def _graded(
        self,
        completions: Sequence[Completion],
        params: SamplingParams,
        problems: Sequence[Problem],
        prompts: Sequence[Ids],
        episodes: Sequence[Episode],
    ) -> list[Rollout]:
        pending = [episode.finish(one.token_ids) for episode, one in zip(episodes, completions, strict=False)]
        conversations = [conversation() for conversation in pending]
        replies = [episode.last_reply for episode in episodes] or [one.token_ids for one in completions]
        texts = [self.verifier.prompt.reply_start + reply_text(ids, self.tokenizer, params.stop) for ids in replies]
        finished = [
            one.finish_reason == "stop" and not (episodes and episodes[row].cut_off)
            for row, one in enumerate(completions)
        ]
        ids = [one.token_ids for one in completions if episodes]
        grades = self.grade(texts, problems, finished, conversations, ids) if self.grades else [UNGRADED] * len(texts)
        return [
            Rollout(
                problem=problems[row],
                text=texts[row],
                conversation=conversations[row] if conversations else None,
                prompt_ids=prompts[row],
                completion_ids=completion.token_ids,
                loss_mask=completion.sampled,
                log_probs=completion.log_probs,
                entropy=completion.entropy,
                cut_off=not finished[row],
                grade=grades[row],
            )
            for row, completion in enumerate(completions)
        ]


def _respond(episodes: Sequence[Episode], sample: int, ids: Ids) -> Future[Ids]:
    return episodes[sample].respond(ids)


def reply_text(ids: Ids, tokenizer: Tokenizer, stops: Sequence[str] = ()) -> str:
    """Decodes a reply, without its stop token and without what its last token holds past a stop string."""
    return until_stop(tokenizer.decode(ids[:-1] if ids[-1] in tokenizer.stop_ids else ids), stops)


def until_stop(text: str, stops: Sequence[str]) -> str:
    return text[: min((text.index(stop) + len(stop) for stop in stops if stop in text), default=None)]
