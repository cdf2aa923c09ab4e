"""From a model's name to its source."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from grpo_jax.errors import InputError
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.runtime.hardware import Hardware
from grpo_jax.sources.local import LocalModel
from grpo_jax.sources.remote import PredictionFileModel, ServedModel, ServerConfig
from grpo_jax.sources.source import ArmSource

SERVED = re.compile(r"(?P<model>.+?)@(?P<url>https?://.*)", re.S)
PREDICTION_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".parquet")


def is_local(name: str) -> bool:
    """Whether it names weights, and not a served model or a file of predictions."""
    return not (SERVED.fullmatch(name) or name.lower().endswith(PREDICTION_SUFFIXES))


@dataclass(frozen=True, kw_only=True)
class ModelLoader:
    """Opens a run's models by name. Each one's files and tokenizer are read once, and weights are never held here.

    `hardware` is None where no model is local. `pinned`, `longest` and `rounding` are as `ModelFiles` takes them.
    The chat templates must read all of `template_arguments`.
    """

    hardware: Hardware | None
    replies_dir: Path | None = None
    server: ServerConfig = field(default_factory=ServerConfig)
    pinned: dict[str, str] = field(default_factory=dict)
    longest: int = 0
    rounding: str = "unbiased"
    template_arguments: tuple[str, ...] = ()
    _files: dict[str, ModelFiles] = field(default_factory=dict)
    _opened: dict[str, ArmSource] = field(default_factory=dict)

    def files(self, name: str) -> ModelFiles:
        return self._files.setdefault(name, ModelFiles(name, self.pinned, longest=self.longest, rounding=self.rounding))

    def open(self, name: str) -> ArmSource:
        if name not in self._opened:
            self._opened[name] = self._new(name)
        source = self._opened[name]
        return replace(source) if isinstance(source, LocalModel) else source  # The copy's weights go when it does.

    def local(self, name: str) -> LocalModel:
        if not isinstance(source := self.open(name), LocalModel):
            raise InputError(f"{name} has no weights here, so it can be scored but not trained. Use evaluate.")
        return source

    def _new(self, name: str) -> ArmSource:
        if served := SERVED.fullmatch(name):
            self.server.require_storable(served["url"], "The address in NAME@URL")
            others = [other["url"] for other in map(SERVED.fullmatch, self._opened) if other]
            config = self.server.for_url(served["url"], others)
            return ServedModel(served["model"], served["url"], config, self.replies_dir)
        if not is_local(name):
            return PredictionFileModel(name, self.replies_dir)
        assert self.hardware
        tokenizer = Tokenizer(self.files(name))
        tokenizer.require_template_reads(self.template_arguments)
        return LocalModel(name=name, files=self.files(name), tokenizer=tokenizer, hardware=self.hardware)
