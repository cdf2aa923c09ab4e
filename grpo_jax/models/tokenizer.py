"""Text to ids and back, through the model's own tokenizer and chat template."""

import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import chain, pairwise
from typing import Any

from jinja2 import TemplateError

from grpo_jax.errors import InputError, require
from grpo_jax.models.families import FAMILIES
from grpo_jax.models.source import ModelFiles, holds_tokenizer
from grpo_jax.models.stream import Ids

# A template that wrote today's date would give a run other prompts when it is resumed tomorrow.
TEMPLATE_DATE = datetime(2024, 7, 26)
_DATE_PARTS = [(f"%{code}", TEMPLATE_DATE.strftime(f"%{code}")) for code in "aAbBcCdDeFfhHIjmMpRSTuUwWxXyYzZ"]
_DATE_PARTS += [("%-d", str(TEMPLATE_DATE.day)), ("%-m", str(TEMPLATE_DATE.month))]
# transformers hands a template plain data only, so its clock is replaced in the template's own language.
_FIXED_CLOCK = """{% macro strftime_now(format) %}{% set date = namespace(text=format) %}
{% for code, text in date_parts %}{% set date.text = date.text.replace(code, text) %}{% endfor %}
{{ date.text }}{% endmacro %}
"""
_THINKING_TAGS = ("<think>", "</think>")
_PLACEHOLDER = re.compile("\ue000(\\d+)\ue000")
_PROBE = "Add 12 and 5."

Messages = Sequence[Mapping[str, str]]


def has_tokenizer(source: ModelFiles) -> bool:
    return holds_tokenizer(source.tokenizer_folder)


class Tokenizer:
    """A model's Hugging Face tokenizer, with its chat template and stop tokens."""

    def __init__(self, source: ModelFiles) -> None:
        # transformers would build an empty tokenizer that encodes everything as [].
        require(has_tokenizer(source), f"{source.path} has no tokenizer files. Copy in those of its base model.")
        self._tokenizer = _load(source)
        self._lock = threading.Lock()  # Encoding sets the tokenizer's state, and tools' answers come from many threads.
        self.response_template = getattr(self._tokenizer, "response_template", None)
        added = self._tokenizer.added_tokens_decoder
        self._control = re.compile("|".join(re.escape(one.content) for one in added.values() if one.special) or "(?!)")
        self.size = min(len(self._tokenizer), source.config.get("vocab_size") or len(self._tokenizer))
        family = FAMILIES.get(source.config.get("model_type", ""))
        self._start = (self._tokenizer.bos_token or "") if family and family.needs_bos else ""
        between_turns = self._between_turns()
        end_of_turn = between_turns[1][:1]  # A base model's stop ids often leave it out.
        stops = (self._tokenizer.eos_token_id, *source.stop_ids, *end_of_turn)
        # The tokenizer's own end token comes first: it is the one that SFT teaches.
        self.stop_ids = tuple(dict.fromkeys(stop for stop in stops if stop is not None))
        # Any other special token, such as <answer>, is a part of what the model said.
        framing = {*chain(*between_turns), *self.stop_ids, self._tokenizer.bos_token_id, self._tokenizer.pad_token_id}
        self._hidden = {one for one, token in added.items() if token.special and one in framing}

    def require_template_reads(self, names: Iterable[str]) -> None:
        """Refuses arguments that the chat template does not read. Jinja would silently ignore a misspelt one."""
        known = set(re.findall(r"\w+", str(self._tokenizer.chat_template)))
        for name in names:
            require(
                name in known, f"The model's chat template does not read {name}. Take it out of chat_template_kwargs."
            )

    def render(
        self,
        chat: Messages,
        *,
        reply_start: str = "",
        raw: bool = False,
        template_kwargs: Mapping[str, Any] | None = None,
    ) -> str:
        """Returns the prompt's text: the chat in its template, unless `raw`, and then `reply_start`."""
        contents = [message["content"] for message in chat]
        if raw:
            return self._start + "\n\n".join(contents).removeprefix(self._start) + reply_start
        if not self._tokenizer.chat_template:
            return (self._tokenizer.bos_token or "") + "\n\n".join(
                [*filter(None, contents[:-1]), contents[-1], reply_start]
            )
        try:
            template = self._tokenizer.get_chat_template()
            variables: dict[str, Any] = {"date_string": "26 Jul 2024"}
            if "strftime_now" in template:
                template, variables = _FIXED_CLOCK + template, variables | {"date_parts": _DATE_PARTS}
            text = self._tokenizer.apply_chat_template(
                list(chat),
                chat_template=template,
                tokenize=False,
                add_generation_prompt=True,
                **{**variables, **(template_kwargs or {})},
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(
                f"The model's chat template refuses the prompt ({error}). "
                "Check prompt.system, chat_template_kwargs and the messages' roles."
            ) from error
        return text + reply_start

    def opens_thinking(self, chat: Messages, **framing: Any) -> bool:
        """Whether the reply begins inside a <think>. One that a message merely mentions does not count."""
        text = self.render(chat, **framing)
        after_chat = text.rpartition(chat[-1]["content"].strip() or text)[2]
        return "<think>" in after_chat.rpartition("</think>")[2] or text.rstrip().endswith("<think>")

    def encode_prompt(self, chat: Messages, *, raw: bool = False, start_at: str = "", **framing: Any) -> list[int]:
        """Renders and tokenises a chat. A special token spelled out in a message stays text, unless it is `raw`.

        With `start_at`, all that comes before this text is left out.
        """
        masked = [
            {**message, "content": f"\ue000{index}\ue000"}
            if (self.spells_control(message["content"]) or _PLACEHOLDER.search(message["content"])) and not raw
            else message
            for index, message in enumerate(chat)
        ]
        text = self.render(masked, raw=raw, **framing)
        text = text[text.find(start_at) :]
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
        """Decodes ids without the special tokens that begin, end or pad a text or a turn."""
        return self.decode_all([one for one in map(int, ids) if one not in self._hidden])

    def decode_all(self, ids: Ids) -> str:
        with self._lock:
            return self._tokenizer.decode(list(map(int, ids)), clean_up_tokenization_spaces=False)

    def parse_response(
        self, reply: str | list[int], rule: dict[str, Any] | None, before: str | list[int], tools: list[Any]
    ) -> dict[str, Any]:
        with self._lock:
            return self._tokenizer.parse_response(reply, rule, prefix=before, tools=tools)

    def _between_turns(self) -> tuple[list[int], list[int]]:
        """Finds the special tokens that the chat template puts before a reply, and those after it."""
        roles = ("user", "assistant", "user")
        chat = [{"role": role, "content": f"\ue000{index}\ue000"} for index, role in enumerate(roles)]
        try:
            text = self.render(chat)
        except InputError:  # A template may take one turn only.
            text = ""
        added = self._tokenizer.added_tokens_decoder
        controls = {one for one, token in added.items() if token.content.strip() not in ("", *_THINKING_TAGS)}
        before, after = (
            [one for one in self._encode(text.partition(a["content"])[2].partition(b["content"])[0]) if one in controls]
            for a, b in pairwise(chat)
        )
        return before, after

    def _encode(self, text: str, *, split_special_tokens: bool = False) -> list[int]:
        with self._lock:
            return self._tokenizer.encode(
                text, add_special_tokens=False, split_special_tokens=split_special_tokens, verbose=False
            )


def _load(source: ModelFiles) -> Any:
    """Loads a tokenizer that can round-trip text.

    transformers rebuilds it after its tokenizer_class, and a wrong one can make it drop every space.
    """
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
