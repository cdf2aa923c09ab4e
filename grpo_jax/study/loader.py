"""A study's models by name: their files, their weights on the devices, and what makes them respond."""

from dataclasses import dataclass, field

from grpo_jax.data.prompts import PromptConfig
from grpo_jax.grading.custom_grader import CustomGrader
from grpo_jax.grading.grader import Grader
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.source import ModelSource
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.models.weights import load_decoder
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.sampling.rollouts import RolloutGenerator
from grpo_jax.sampling.sampler import Sampler


@dataclass(frozen=True, kw_only=True)
class ModelLoader:
    """Each model's description and tokenizer are read once. Weights are never held here."""

    hardware: Hardware
    grader: Grader
    prompt: PromptConfig
    custom_grader: CustomGrader | None = None
    longest: int = 0
    pinned: dict[str, str] = field(default_factory=dict)
    _sources: dict[str, ModelSource] = field(default_factory=dict)
    _tokenizers: dict[str, Tokenizer] = field(default_factory=dict)

    def source(self, model: str) -> ModelSource:
        return self._sources.setdefault(model, ModelSource(model, self.pinned, longest=self.longest))

    def generator(self, model: str) -> RolloutGenerator:
        if model not in self._tokenizers:
            self._tokenizers[model] = Tokenizer(self.source(model))
        tokenizer = self._tokenizers[model]
        tokenizer.require_template_reads(self.prompt.chat_template_kwargs or ())
        sampler = Sampler(
            hardware=self.hardware, vocabulary=tokenizer.size, stop_ids=tokenizer.stop_ids, to_text=tokenizer.decode_all
        )
        prompt = self.prompt.settled(asks_for_box=self.custom_grader is None)
        return RolloutGenerator(
            tokenizer=tokenizer, sampler=sampler, grader=self.grader, prompt=prompt, custom_grader=self.custom_grader
        )

    def context(self, model: str) -> int:
        return self.source(model).architecture.context

    def weights(self, model: str) -> Decoder:
        return load_decoder(self.source(model), self.hardware.mesh, self.hardware.dtype)
