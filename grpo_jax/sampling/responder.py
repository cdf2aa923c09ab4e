"""Problems in, graded responses out: the one path that training and scoring share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig, user_message
from grpo_jax.grading.grader import Grade, Grader
from grpo_jax.grading.replies import grade_replies
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.stream import Ids
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.runtime import hosts, preemption
from grpo_jax.sampling.queue import Completion, Request
from grpo_jax.sampling.sampler import Sampler
from grpo_jax.sampling.tokens import Decoding


@dataclass(frozen=True, kw_only=True)
class Response:
    """`text` is the whole reply: the part written for the model, then its completion."""

    problem: Problem
    prompt: Ids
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
        """A group of `samples` responses for each problem. Each host samples and grades its share, and gets all."""

        def respond_to(share: range) -> list[list[Response]]:
            requests = [Request(prompt=self.encode(problems[index]), noise=noise[index]) for index in share]
            found: dict[tuple[int, int], Response] = {}
            for batch in self.sampler.stream(decoder, requests, decoding, samples):
                preemption.check()
                texts = [self.prompt.reply_start + self._text(completion) for _, _, completion in batch]
                asked = [problems[share[request]] for request, _, _ in batch]
                finished = [completion.finish_reason == "stop" for _, _, completion in batch]
                grades = grade_replies(self.grader, texts, asked, finished, self.prompt)
                for (request, sample, completion), problem, text, grade in zip(
                    batch, asked, texts, grades, strict=True
                ):
                    found[request, sample] = Response(
                        problem=problem, prompt=requests[request].prompt, completion=completion, text=text, grade=grade
                    )
                    on_completion()
            return [[found[request, sample] for sample in range(samples)] for request in range(len(share))]

        return hosts.share_out(len(problems), respond_to)

    def _text(self, completion: Completion) -> str:
        ids = completion.token_ids
        return self.tokenizer.decode(ids[:-1] if completion.finish_reason == "stop" else ids)
