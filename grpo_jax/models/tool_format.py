"""How a chat template wants tools called: reading a reply's calls, and writing the tools' answers after it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from grpo_jax.errors import InputError, require
from grpo_jax.models.stream import Ids
from grpo_jax.models.tokenizer import Messages, Tokenizer

_MARK = "\ue001"
_THINKING = {"open": "<think>", "close_pattern": r"</think>\s*", "content": "text"}
# For tokenizers with no response_template of their own: what the prompt asks for, and transformers' rule to read it.
_CALL_FORMATS: dict[str, dict[str, Any]] = {
    r"<tool_call>\s*\{": {
        "open_pattern": r"\s*<tool_call>",
        "close_pattern": r"</tool_call>\s*",
        "transform": {"type": "function", "function": "{content}"},
    },
    r'\{"name": function name, "parameters":': {
        "open_pattern": r'\{\s*"name":\s*"(?P<name>[^"]*)",\s*"parameters":',
        "close_pattern": r"\}\s*\ue001",
        "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
    },
}


class MalformedCall(ValueError):
    """A reply calls a tool in a way that cannot be read."""


@dataclass(frozen=True, kw_only=True)
class ToolFormat:
    """A model's way with the tools in `template_kwargs`. A `rule` of None leaves the reading to its tokenizer."""

    tokenizer: Tokenizer
    template_kwargs: Mapping[str, Any]
    rule: dict[str, Any] | None

    @classmethod
    def of(cls, tokenizer: Tokenizer, template_kwargs: Mapping[str, Any]) -> "ToolFormat":
        """Refuses a template that does not show the tools or their answers, or whose calls cannot be read."""
        hint = "Use a model that was trained for tools, such as Qwen2.5 or SmolLM3, or a copy with such a template."
        prompt = tokenizer.render([{"role": "user", "content": _MARK}], template_kwargs=template_kwargs)
        require(
            all(schema["function"]["name"] in prompt for schema in template_kwargs["tools"]),
            f"The model's chat template does not show tools. {hint}",
        )
        calls = next((rule for asked, rule in _CALL_FORMATS.items() if re.search(asked, prompt)), None)
        require(
            calls or tokenizer.response_template or not template_kwargs["tools"],
            "The model's way of calling tools is not known. Give its tokenizer a response_template.",
        )
        fields: dict[str, Any] = {"reasoning_content": _THINKING, "content": {"content": "text", "close": _MARK}}
        fields |= {"tool_calls": {**calls, "repeats": True, "content": "json"}} if calls else {}
        rule = None if tokenizer.response_template else {"start_anchor": _MARK, "fields": fields}
        found = cls(tokenizer=tokenizer, template_kwargs=template_kwargs, rule=rule)
        answer = found.encode_answers([{"role": "tool", "name": "f", "content": "12345"}], after_stop_token=True)
        require("12345" in tokenizer.decode_all(answer), f"The model's chat template drops a tool's answer. {hint}")
        return found

    def parse(self, before: Ids, reply: Ids, *, in_thinking: bool) -> dict[str, Any]:
        """Returns the reply as a message, with its `tool_calls` if it has any. A call inside a thought is none."""
        tokenizer, tools = self.tokenizer, self.template_kwargs["tools"]
        try:
            if self.rule is None:
                message = tokenizer.parse_response(list(reply), None, list(before), tools)
            else:
                text = "<think>" * in_thinking + tokenizer.decode(reply).replace(_MARK, "") + _MARK
                message = tokenizer.parse_response(text, self.rule, "", tools)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise MalformedCall("The tool call could not be read. Write it as valid JSON.") from error
        texts = {key: value.removesuffix(_MARK) for key, value in message.items() if isinstance(value, str)}
        return {"role": "assistant", "content": ""} | message | texts

    def encode_answers(self, answers: Messages, *, after_stop_token: bool) -> list[int]:
        """Returns the tokens from the end of a reply to the start of the next, with the tools' answers between.

        They are cut from a made-up conversation, since a template may write earlier turns otherwise than they were.
        """
        call = {"type": "function", "function": {"name": answers[0]["name"], "arguments": {"x": _MARK}}}
        reply: Any = {"role": "assistant", "content": _MARK, "tool_calls": [call]}
        chat = [{"role": "user", "content": "x"}, reply, *answers]
        ids = self.tokenizer.encode_prompt(chat, start_at=_MARK, template_kwargs=self.template_kwargs)
        end = next((place for place, token in enumerate(ids) if token in self.tokenizer.stop_ids), None)
        if end is None:
            raise InputError("The model's chat template ends a tool call with none of the model's stop tokens.")
        return ids[end + after_stop_token :]
