"""Text to ids and back, through the model's own tokenizer and chat template."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import TemplateError

from grpo_jax.errors import InputError, require
from grpo_jax.models.source import ModelSource, holds_tokenizer
from grpo_jax.models.stream import Ids

# Llama 3's template would write today's date, and a run resumed tomorrow would see other prompts.
TEMPLATE_DATE = "26 Jul 2024"
_PLACEHOLDER = re.compile("\ue000(\\d+)\ue000")
_PROBE = "Add 12 and 5."

Messages = Sequence[Mapping[str, str]]


def has_tokenizer(source: ModelSource) -> bool:
    return holds_tokenizer(source.tokenizer_folder)


class Tokenizer:
    def __init__(self, source: ModelSource) -> None:
        # transformers would build an empty tokenizer that encodes everything as [].
        require(has_tokenizer(source), f"{source.path} has no tokenizer files. Copy in those of its base model.")
        self._tokenizer = _load(source)
        added = self._tokenizer.added_tokens_decoder.values()
        self._control = re.compile("|".join(re.escape(token.content) for token in added if token.special) or "(?!)")
        # The grader needs to see where thinking ends, and some tokenizers mark those tags as special.
        self._hidden = {
            id_
            for id_, token in self._tokenizer.added_tokens_decoder.items()
            if token.special and token.content not in ("<think>", "</think>")
        }
        self.size = min(len(self._tokenizer), source.architecture.vocab_size)
        ends = (self._tokenizer.eos_token_id, *source.stop_ids, self._end_of_turn())
        # The tokenizer's own end token comes first: it is the one that SFT teaches.
        self.stop_ids = tuple(dict.fromkeys(stop for stop in ends if stop is not None))

    def render(self, chat: Messages, *, reply_start: str = "", raw: bool = False) -> str:
        """`raw` leaves out the chat template."""
        contents = [message["content"] for message in chat]
        if raw:
            return "\n\n".join(contents) + reply_start
        if not self._tokenizer.chat_template:
            return (self._tokenizer.bos_token or "") + "\n\n".join(
                [*filter(None, contents[:-1]), contents[-1], reply_start]
            )
        try:
            text = self._tokenizer.apply_chat_template(
                list(chat), tokenize=False, add_generation_prompt=True, date_string=TEMPLATE_DATE
            )
        except TemplateError as error:
            raise InputError(
                f"The model's chat template refuses the prompt ({error}). Check prompt.system and the messages' roles."
            ) from error
        return text + reply_start

    def encode_prompt(self, chat: Messages, *, reply_start: str = "", raw: bool = False) -> list[int]:
        """A control token that is spelled out in a message stays text, unless the prompt is raw."""
        masked = [
            {**message, "content": f"\ue000{index}\ue000"}
            if (self.spells_control(message["content"]) or _PLACEHOLDER.search(message["content"])) and not raw
            else message
            for index, message in enumerate(chat)
        ]
        text = self.render(masked, reply_start=reply_start, raw=raw)
        parts = [text] if masked == list(chat) else _PLACEHOLDER.split(text)
        return [
            token
            for place, part in enumerate(parts)
            for token in (self.encode_text(chat[int(part)]["content"]) if place % 2 else self._encode(part))
        ]

    def spells_control(self, text: str) -> bool:
        return bool(self._control.search(text))

    def encode_text(self, text: str) -> list[int]:
        return self._encode(text, split_special_tokens=True)

    def decode(self, ids: Ids) -> str:
        shown = [one for one in map(int, ids) if one not in self._hidden]
        return self._tokenizer.decode(shown, clean_up_tokenization_spaces=False)

    def _end_of_turn(self) -> int | None:
        """The control token that the chat template puts after a reply. A base model's stop ids often leave it out."""
        if not self._tokenizer.chat_template:
            return None
        roles = ("user", "assistant", "user")
        chat = [{"role": role, "content": f"\ue000{index}\ue000"} for index, role in enumerate(roles)]
        try:
            text = self.render(chat)
        except InputError:  # A template may take one turn only.
            return None
        after_reply = text.partition(chat[1]["content"])[2].partition(chat[2]["content"])[0]
        added = self._tokenizer.added_tokens_decoder
        return next((one for one in self._encode(after_reply) if one in added and added[one].content.strip()), None)

    def _encode(self, text: str, *, split_special_tokens: bool = False) -> list[int]:
        return self._tokenizer.encode(
            text, add_special_tokens=False, split_special_tokens=split_special_tokens, verbose=False
        )


def _load(source: ModelSource) -> Any:
    """transformers rebuilds a tokenizer after its label, and a wrong label can make it drop every space."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    folder = source.tokenizer_folder
    readers: list[Any] = [AutoTokenizer, PreTrainedTokenizerFast][: 1 + (folder / "tokenizer.json").is_file()]
    for reader in readers:
        try:
            tokenizer = reader.from_pretrained(folder)
        except Exception as error:  # The tokenizers library reports a damaged file with a bare Exception.
            raise InputError(f"The tokenizer of {source.path} cannot be read ({error}). Download it again.") from error
        ids = tokenizer.encode(_PROBE, add_special_tokens=False)
        returned = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        if returned.strip() == _PROBE:
            return tokenizer
    # A vocabulary that was made for one task may lack these words.
    require(
        tokenizer.unk_token_id in ids,
        f"The tokenizer of {source.path} turns {_PROBE!r} into {returned!r}. "
        "Copy in the tokenizer files of its base model, or correct tokenizer_class in tokenizer_config.json.",
    )
    return tokenizer
