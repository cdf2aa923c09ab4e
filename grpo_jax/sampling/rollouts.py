"""Problems in, graded responses out: the one path that training and scoring share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig, as_chat
from grpo_jax.grading.custom_grader import CustomGrader
from grpo_jax.grading.functions import RewardInputs, TrainerState
from grpo_jax.grading.grader import Grade, Grader
from grpo_jax.grading.replies import grade_replies
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.stream import Ids
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.runtime import hosts, preemption
from grpo_jax.sampling.queue import Completion, Finished, Request
from grpo_jax.sampling.sampler import Sampler
from grpo_jax.sampling.tokens import SamplingParams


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
class RolloutGenerator:
    """The user's own grader, if there is one, takes the place of the built-in one."""

    tokenizer: Tokenizer
    sampler: Sampler
    grader: Grader
    prompt: PromptConfig
    custom_grader: CustomGrader | None = None

    def encode(self, problem: Problem) -> list[int]:
        return self.tokenizer.encode_prompt(as_chat(problem, self.prompt), **self.prompt.framing(problem))

    def opens_thinking(self, problem: Problem) -> bool:
        return self.tokenizer.opens_thinking(as_chat(problem, self.prompt), **self.prompt.framing(problem))

    def grade(self, texts: Sequence[str], problems: Sequence[Problem], finished: Sequence[bool]) -> list[Grade]:
        if self.custom_grader is None:
            in_thinking = list(map(self.opens_thinking, problems))
            return grade_replies(self.grader, texts, problems, finished, self.prompt, in_thinking)
        start = self.prompt.reply_start
        token_ids = [
            self.tokenizer.encode_text(text.removeprefix(start)) for text in texts if self.custom_grader.function.is_trl
        ]
        return self.custom_grader.grade(
            RewardInputs(texts=texts, problems=problems, token_ids=token_ids, reply_start=start)
        )

    def replies(self, responses: Sequence[Response], state: TrainerState) -> RewardInputs:
        """As the user's rewards take them."""
        return RewardInputs(
            texts=[response.text for response in responses],
            problems=[response.problem for response in responses],
            token_ids=[response.completion.token_ids for response in responses],
            reply_start=self.prompt.reply_start,
            state=state,
        )

    def respond(
        self,
        decoder: Decoder,
        problems: Sequence[Problem],
        rng_seed: Sequence[tuple[int, ...]],
        decoding: SamplingParams,
        samples: int,
        advance: Callable[[int], None] = lambda count: None,
    ) -> list[list[Response]]:
        """A group of `samples` responses for each problem. Each host samples and grades its share, and gets all."""

        start = self.prompt.reply_start

        def respond_to(share: range) -> list[list[Response]]:
            requests = [Request(prompt=self.encode(problems[index]), rng_seed=rng_seed[index]) for index in share]
            found: dict[tuple[int, int], Response] = {}

            def add(batch: list[Finished]) -> None:
                texts = [start + completion_text(one, self.tokenizer, decoding.stop) for _, _, one in batch]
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
                (waiting.extend if self.custom_grader else add)(batch)
                advance(len(batch))
            add(sorted(waiting, key=lambda finished: finished[:2]))
            return [[found[request, sample] for sample in range(samples)] for request in range(len(share))]

        return hosts.share_out(len(problems), respond_to)


def completion_text(completion: Completion, tokenizer: Tokenizer, stops: Sequence[str] = ()) -> str:
    """Without its stop token, and without what its last token holds past a stop string."""
    ids = completion.token_ids
    text = tokenizer.decode(ids[:-1] if ids[-1] in tokenizer.stop_ids else ids)
    return text[: min((text.index(stop) + len(stop) for stop in stops if stop in text), default=None)]
