"""Problems in, graded responses out: the one path that training and scoring share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from grpo_jax.models.decoder import Decoder
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.sampling.queue import Completion, Request
from grpo_jax.sampling.sampler import Sampler
from grpo_jax.sampling.tokens import Decoding
from grpo_jax.tasks.grading import Grade, Grader
from grpo_jax.tasks.problem import Problem
from grpo_jax.tasks.prompts import PromptConfig, user_message
from grpo_jax.tasks.replies import grade_replies


@dataclass(frozen=True, kw_only=True)
class Response:
    """`text` is the whole reply: the part written for the model, then its completion."""

    problem: Problem
    prompt: list[int]
    completion: Completion
    text: str
    grade: Grade

    @property
    def cut_off(self) -> bool:
        return self.completion.finish_reason == "length"


@dataclass(frozen=True, kw_only=True)
class Responder:
    tokenizer: Tokenizer
    sampler: Sampler
    grader: Grader
    prompt: PromptConfig

    def encode(self, problem: Problem) -> list[int]:
        question = user_message(problem, self.prompt)
        return self.tokenizer.encode_prompt(question, system=self.prompt.system, reply_start=self.prompt.reply_start)

    def respond(
        self,
        decoder: Decoder,
        problems: Sequence[Problem],
        noise: Sequence[tuple[int, ...]],
        decoding: Decoding,
        samples: int,
        on_completion: Callable[[], None] = lambda: None,
    ) -> list[list[Response]]:
        """A group of `samples` responses for each problem."""
        prompts = [self.encode(problem) for problem in problems]
        requests = [Request(prompt=prompt, noise=key) for prompt, key in zip(prompts, noise, strict=True)]
        groups = self.sampler.generate(decoder, requests, decoding, samples, on_completion)
        completions = [completion for group in groups for completion in group]
        texts = [self.prompt.reply_start + self._text(completion) for completion in completions]
        asked = [problem for problem in problems for _ in range(samples)]
        finished = [completion.finish_reason == "stop" for completion in completions]
        grades = grade_replies(self.grader, texts, asked, finished, self.prompt)
        responses = [
            Response(problem=asked[n], prompt=prompts[n // samples], completion=completion, text=texts[n], grade=grade)
            for n, (completion, grade) in enumerate(zip(completions, grades, strict=True))
        ]
        return [responses[start : start + samples] for start in range(0, len(responses), samples)]

    def _text(self, completion: Completion) -> str:
        ids = completion.token_ids
        return self.tokenizer.decode(ids[:-1] if completion.finish_reason == "stop" else ids)
