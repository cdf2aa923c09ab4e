"""Problems in, graded responses out: the one path that training and scoring share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig, as_chat
from grpo_jax.grading.functions import Replies, TrainerState
from grpo_jax.grading.grader import Grade, Grader
from grpo_jax.grading.own_grader import OwnGrader
from grpo_jax.grading.replies import grade_replies
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.stream import Ids
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.runtime import hosts, preemption
from grpo_jax.sampling.queue import Completion, Finished, Request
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
    """The user's own grader, if there is one, takes the place of the built-in one."""

    tokenizer: Tokenizer
    sampler: Sampler
    grader: Grader
    prompt: PromptConfig
    own_grader: OwnGrader | None = None

    def encode(self, problem: Problem) -> list[int]:
        prompt = self.prompt
        return self.tokenizer.encode_prompt(as_chat(problem, prompt), reply_start=prompt.reply_start, raw=prompt.raw)

    def grade(self, texts: Sequence[str], problems: Sequence[Problem], finished: Sequence[bool]) -> list[Grade]:
        if self.own_grader is None:
            return grade_replies(self.grader, texts, problems, finished, self.prompt)
        start = self.prompt.reply_start
        token_ids = [
            self.tokenizer.encode_text(text.removeprefix(start)) for text in texts if self.own_grader.function.is_trl
        ]
        return self.own_grader.grade(Replies(texts=texts, problems=problems, token_ids=token_ids, reply_start=start))

    def replies(self, problems: Sequence[Problem], completions: Sequence[Completion], state: TrainerState) -> Replies:
        """As the user's rewards take them."""
        return Replies(
            texts=list(map(self._text, completions)),
            problems=problems,
            token_ids=[completion.token_ids for completion in completions],
            reply_start=self.prompt.reply_start,
            state=state,
        )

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

            def add(batch: list[Finished]) -> None:
                texts = [self._text(completion) for _, _, completion in batch]
                asked = [problems[share[request]] for request, _, _ in batch]
                grades = self.grade(texts, asked, [completion.finish_reason == "stop" for _, _, completion in batch])
                for (request, sample, completion), problem, text, grade in zip(
                    batch, asked, texts, grades, strict=True
                ):
                    found[request, sample] = Response(
                        problem=problem, prompt=requests[request].prompt, completion=completion, text=text, grade=grade
                    )

            # The built-in grader works while the devices decode. The user's gets one call, in a fixed order.
            waiting: list[Finished] = []
            for batch in self.sampler.stream(decoder, requests, decoding, samples):
                preemption.check()
                (waiting.extend if self.own_grader else add)(batch)
                for _ in batch:
                    on_completion()
            add(sorted(waiting, key=lambda finished: finished[:2]))
            return [[found[request, sample] for sample in range(samples)] for request in range(len(share))]

        return hosts.share_out(len(problems), respond_to)

    def _text(self, completion: Completion) -> str:
        return self.prompt.reply_start + completion_text(completion, self.tokenizer)


def completion_text(completion: Completion, tokenizer: Tokenizer) -> str:
    ids = completion.token_ids
    return tokenizer.decode(ids[:-1] if completion.finish_reason == "stop" else ids)
