"""A model whose weights are sampled on this machine's devices."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig, as_chat
from grpo_jax.errors import listed, require
from grpo_jax.grading.grader import Grade
from grpo_jax.grading.verifier import Verifier
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.models.weights import load_decoder
from grpo_jax.runs.identity import identifying
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.runtime.storage import fingerprint
from grpo_jax.sampling.rollouts import RolloutGenerator
from grpo_jax.sampling.sampler import Sampler
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.sources.source import ArmSource, GenerationRequest, Response
from grpo_jax.tools.session import Conversation


@dataclass(frozen=True, kw_only=True)
class LocalModel(ArmSource):
    """A model's files and tokenizer. It samples from `trained` weights if it has them, and else loads the files'."""

    name: str
    files: ModelFiles
    tokenizer: Tokenizer
    hardware: Hardware
    trained: Decoder | None = None

    def load_weights(self) -> Decoder:
        return load_decoder(self.files, self.hardware.mesh, self.hardware.dtype)

    def with_weights(self, decoder: Decoder) -> "LocalModel":
        return replace(self, trained=decoder)

    @property
    def sampler(self) -> Sampler:
        tokenizer = self.tokenizer
        return Sampler(
            hardware=self.hardware, vocabulary=tokenizer.size, stop_ids=tokenizer.stop_ids, to_text=tokenizer.decode_all
        )

    def generator(self, verifier: Verifier) -> RolloutGenerator:
        return RolloutGenerator(tokenizer=self.tokenizer, sampler=self.sampler, verifier=verifier)

    def generate(self, request: GenerationRequest, advance: Callable[[int], None]) -> list[list[Response]]:
        groups = self.generator(request.verifier).generate(
            self._decoder, request.problems, request.rng_seeds, request.params, request.samples, advance
        )
        broken = [group[0].problem.id for group in groups if not all(math.isfinite(one.entropy) for one in group)]
        require(
            not broken,
            f"{self.name} cannot be scored: its logits for problem {listed(broken, 1)} are not finite, so its weights "
            "are broken. If it was trained here, lower the learning rate in another run_dir.",
        )
        return [
            [
                Response(
                    text=one.text,
                    grade=one.grade,
                    cut_off=one.cut_off,
                    tokens=one.tokens,
                    messages=one.conversation.messages if one.conversation else None,
                )
                for one in group
            ]
            for group in groups
        ]

    def grade(
        self,
        verifier: Verifier,
        texts: Sequence[str],
        problems: Sequence[Problem],
        finished: Sequence[bool],
        conversations: Sequence[Conversation] = (),
    ) -> list[Grade]:
        return self.generator(verifier).grade(texts, problems, finished, conversations)

    def identity(self) -> dict[str, Any]:
        architecture, stops = identifying("architecture", self.files.weights_architecture), self.tokenizer.stop_ids
        return {
            "model": {"weights": self.files.fingerprint, "architecture": architecture},
            "stop ids": [*stops[:1], *sorted(stops[1:])],  # SFT teaches the first.
            "vocabulary": self.tokenizer.size,
            "rounding": self.files.rounding,
        }

    def check(self, verifier: Verifier, problems: Sequence[Problem], params: SamplingParams) -> None:
        generator, prompt, context = self.generator(verifier), verifier.prompt, self.files.context
        generator.check_tools(problems)
        if prompt.answer_format == "bare" and prompt.reply_start and "<think>" not in prompt.reply_start:
            require(
                verifier.custom or not any(map(generator.opens_thinking, problems)),
                "The chat template opens a <think>, and an answer inside it would not count. "
                "Begin prompt.reply_start with </think>, or turn thinking off in prompt.chat_template_kwargs.",
            )
        long = [problem.id for problem in problems if len(generator.encode(problem)) + params.max_new_tokens > context]
        require(
            not long,
            f"{len(long)} test prompts leave no room for {params.max_new_tokens} new tokens in the model's context of "
            f"{context}: {listed(long)}. Test problems are never cut or dropped: lower sampling.max_new_tokens, or "
            "remove them.",
        )

    @property
    def revisions(self) -> dict[str, str]:
        return self.files.revisions

    def template_fingerprint(self, prompt: PromptConfig) -> str:
        """Hashes what the chat template writes round an empty question."""
        blank = Problem(id="", question="")
        chat, framing = as_chat(blank, replace(prompt, instruction="")), replace(prompt, reply_start="").framing(blank)
        return fingerprint(self.tokenizer.render(chat, **framing))

    @cached_property
    def _decoder(self) -> Decoder:
        return self.load_weights() if self.trained is None else self.trained
