"""What the arms of a run share."""

from dataclasses import dataclass, field

from grpo_jax.grading.grader import Grader
from grpo_jax.grading.rewards import WeightedRewards
from grpo_jax.models.source import ModelSource
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.sampling.responder import Responder
from grpo_jax.sampling.sampler import Sampler
from grpo_jax.study.display import Display
from grpo_jax.study.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Workspace:
    settings: Settings
    hardware: Hardware
    grader: Grader
    display: Display
    reward_function: WeightedRewards | None = None
    _sources: dict[str, ModelSource] = field(default_factory=dict)
    _tokenizers: dict[str, Tokenizer] = field(default_factory=dict)

    def source(self, model: str) -> ModelSource:
        return self._sources.setdefault(model, ModelSource(model))

    def responder(self, model: str) -> Responder:
        if model not in self._tokenizers:
            self._tokenizers[model] = Tokenizer(self.source(model))
        tokenizer = self._tokenizers[model]
        sampler = Sampler(hardware=self.hardware, vocabulary=tokenizer.size, stop_ids=tokenizer.stop_ids)
        return Responder(tokenizer=tokenizer, sampler=sampler, grader=self.grader, prompt=self.settings.prompt)
