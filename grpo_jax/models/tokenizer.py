"""Text to ids and back, through the model's own tokenizer and chat template."""

import re
from typing import Any

from jinja2 import TemplateError

from grpo_jax.errors import InputError, require
from grpo_jax.models.source import ModelSource
from grpo_jax.models.stream import Ids

# Llama 3's template would write today's date, and a run resumed tomorrow would see other prompts.
TEMPLATE_DATE = "26 Jul 2024"
PLACEHOLDER = "\ue000question\ue000"


def has_tokenizer(source: ModelSource) -> bool:
    return any((source.folder / name).is_file() for name in ("tokenizer.json", "vocab.json", "tokenizer.model"))


class Tokenizer:
    def __init__(self, source: ModelSource) -> None:
        # transformers would build an empty tokenizer that encodes everything as [].
        require(has_tokenizer(source), f"{source.path} has no tokenizer files. Copy in those of its base model.")
        from transformers import AutoTokenizer

        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(source.folder)
        except Exception as error:  # The tokenizers library reports a damaged file with a bare Exception.
            raise InputError(f"The tokenizer of {source.path} cannot be read ({error}). Download it again.") from error
        added = self._tokenizer.added_tokens_decoder.values()
        self._control = re.compile("|".join(re.escape(token.content) for token in added if token.special) or "(?!)")
        self.size = min(len(self._tokenizer), source.architecture.vocab_size)
        ends = (self._tokenizer.eos_token_id, *source.stop_ids)
        # The tokenizer's own end token comes first: it is the one that SFT teaches.
        self.stop_ids = tuple(dict.fromkeys(stop for stop in ends if stop is not None))

    def render(self, question: str, *, system: str | None, reply_start: str) -> str:
        if not self._tokenizer.chat_template:
            start = self._tokenizer.bos_token or ""
            return start + "\n\n".join([system, question, reply_start] if system else [question, reply_start])
        messages = [] if system is None else [{"role": "system", "content": system}]
        messages.append({"role": "user", "content": question})
        try:
            chat = self._tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, date_string=TEMPLATE_DATE
            )
        except TemplateError as error:
            raise InputError(f"The model's chat template refuses the prompt ({error}). Check prompt.system.") from error
        return chat + reply_start

    def encode_prompt(self, question: str, *, system: str | None, reply_start: str) -> list[int]:
        """A control token that is spelled out in the question stays text."""
        if not self._control.search(question):
            return self._encode(self.render(question, system=system, reply_start=reply_start))
        before, after = self.render(PLACEHOLDER, system=system, reply_start=reply_start).split(PLACEHOLDER)
        return self._encode(before) + self.encode_text(question) + self._encode(after)

    def encode_text(self, text: str) -> list[int]:
        return self._encode(text, split_special_tokens=True)

    def decode(self, ids: Ids) -> str:
        return self._tokenizer.decode(list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def _encode(self, text: str, *, split_special_tokens: bool = False) -> list[int]:
        return self._tokenizer.encode(
            text, add_special_tokens=False, split_special_tokens=split_special_tokens, verbose=False
        )
