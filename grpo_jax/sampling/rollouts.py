"""Rollouts: problems go in, and graded replies with their tokens come out. Training and scoring share this path."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from grpo_jax.data.problem import Chat, Problem
from grpo_jax.data.prompts import as_chat
from grpo_jax.grading.grader import Grade
from grpo_jax.grading.verifier import Verifier
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.stream import Ids
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.runtime import hosts, preemption
from grpo_jax.sampling.queue import Completion, Finished, Request
from grpo_jax.sampling.sampler import Sampler
from grpo_jax.sampling.tokens import SamplingParams

RngSeed = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Rollout:
    """One attempt at a problem: the conversation, its tokens and its grade.

    `completion_ids` are all the tokens after the prompt. `loss_mask` is true for those that the model sampled, and only
    those are trained on or counted. `log_probs` are the sampler's, for each of `completion_ids`, and `entropy` is their
    mean. `text` is the last reply, with the start that the prompt wrote for the model.
    """

    problem: Problem
    messages: Chat
    prompt_ids: Ids
    completion_ids: Ids
    loss_mask: Sequence[bool]
    log_probs: Sequence[float]
    entropy: float
    cut_off: bool
    grade: Grade

    @property
    def text(self) -> str:
        return self.messages[-1]["content"]

    @property
    def tokens(self) -> int:
        return int(np.count_nonzero(self.loss_mask))


@dataclass(frozen=True, kw_only=True)
class RolloutGenerator:
    """Samples and grades one turn for each problem, from whichever weights it is given."""

    tokenizer: Tokenizer
    sampler: Sampler
    verifier: Verifier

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
        prompt = self.verifier.prompt

        def roll_out(share: range) -> list[list[Rollout]]:
            own = [problems[index] for index in share]
            requests = [Request(prompt=self.encode(problems[index]), rng_seed=rng_seeds[index]) for index in share]
            in_thinking, found = list(map(self.opens_thinking, own)), {}

            def add(batch: list[Finished]) -> None:
                texts = [prompt.reply_start + completion_text(one, self.tokenizer, params.stop) for _, _, one in batch]
                finished = [completion.finish_reason == "stop" for _, _, completion in batch]
                rows = [row for row, _, _ in batch]
                grades = self.grade(texts, [own[row] for row in rows], finished, [in_thinking[row] for row in rows])
                for (row, sample, completion), text, grade in zip(batch, texts, grades, strict=True):
                    found[row, sample] = Rollout(
                        problem=own[row],
                        messages=(*as_chat(own[row], prompt), {"role": "assistant", "content": text}),
                        prompt_ids=requests[row].prompt,
                        completion_ids=completion.token_ids,
                        loss_mask=[True] * len(completion.token_ids),
                        log_probs=completion.log_probs,
                        entropy=completion.entropy,
                        cut_off=completion.finish_reason == "length",
                        grade=grade,
                    )

            # The built-in grader works while the devices decode. The user's gets one call, in a fixed order.
            waiting: list[Finished] = []
            for batch in self.sampler.stream(decoder, requests, params, samples):
                preemption.check()
                (waiting.extend if self.verifier.custom else add)(batch)
                advance(len(batch))
            add(sorted(waiting, key=lambda finished: finished[:2]))
            return [[found[row, sample] for sample in range(samples)] for row in range(len(share))]

        return hosts.map_across_hosts(len(problems), roll_out)

    def encode(self, problem: Problem) -> list[int]:
        prompt = self.verifier.prompt
        return self.tokenizer.encode_prompt(as_chat(problem, prompt), **prompt.framing(problem))

    def opens_thinking(self, problem: Problem) -> bool:
        prompt = self.verifier.prompt
        return self.tokenizer.opens_thinking(as_chat(problem, prompt), **prompt.framing(problem))

    def grade(
        self, texts: Sequence[str], problems: Sequence[Problem], finished: Sequence[bool], in_thinking: Sequence[bool]
    ) -> list[Grade]:
        custom, start = self.verifier.custom, self.verifier.prompt.reply_start
        reads_ids = custom and custom.function.is_trl
        token_ids = [self.tokenizer.encode_text(text.removeprefix(start)) for text in texts if reads_ids]
        return self.verifier.grade(texts, problems, finished, in_thinking, token_ids)


def completion_text(completion: Completion, tokenizer: Tokenizer, stops: Sequence[str] = ()) -> str:
    """Decodes a completion, without its stop token and without what its last token holds past a stop string."""
    ids = completion.token_ids
    return until_stop(tokenizer.decode(ids[:-1] if ids[-1] in tokenizer.stop_ids else ids), stops)


def until_stop(text: str, stops: Sequence[str]) -> str:
    return text[: min((text.index(stop) + len(stop) for stop in stops if stop in text), default=None)]
