"""Turns a problem into the chat that the model is asked."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_uppercase
from typing import Any, Literal

from grpo_jax.data.answer_forms import FORMS, MarkedFormat
from grpo_jax.data.cells import structure
from grpo_jax.data.problem import Chat, Problem
from grpo_jax.errors import require

AnswerFormat = Literal[MarkedFormat, "bare"]

ROLES = ("system", "developer", "user", "assistant", "tool")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
# Fewer prompts than this that name another form are taken for chance.
_SHARE_THAT_ASKS = 0.05


@dataclass(frozen=True, kw_only=True)
class PromptConfig:
    """How problems are put to the model, and where it gives its answer.

    `reply_start` is written for the model, and a bare answer is all that the model writes after it. An `instruction`
    of None is settled once it is known who grades. A `raw` prompt gets no chat template. Without
    `check_answer_format`, the prompts may ask for another form of answer than the one that is graded.
    """

    system: str | None = None
    instruction: str | None = None
    reply_start: str = ""
    answer_format: AnswerFormat = "boxed"
    raw: bool = False
    chat_template_kwargs: dict[str, Any] | None = field(default=None, hash=False)
    check_answer_format: bool = True

    def __post_init__(self) -> None:
        for key, given in (("system", self.system is not None), ("chat_template_kwargs", self.chat_template_kwargs)):
            require(not (self.raw and given), f"prompt.raw=true has no chat template to place prompt.{key}.")

    def framing(self, problem: Problem) -> dict[str, Any]:
        """Returns what the tokenizer needs beside the problem's chat. As in TRL, a row's own arguments win."""
        template_kwargs = (self.chat_template_kwargs or {}) | problem.chat_template_kwargs
        return {"reply_start": self.reply_start, "raw": self.raw, "template_kwargs": template_kwargs}

    def settled(self, *, asks_for_box: bool) -> "PromptConfig":
        """Returns the config that a run asks with and is known by, with the default instruction if `asks_for_box`."""
        default = FORMS["boxed" if self.answer_format == "bare" else self.answer_format].instruction
        instruction = default * asks_for_box if self.instruction is None else self.instruction
        # The check changes no prompt, so it must not change a run's identity.
        return replace(self, instruction=instruction, check_answer_format=True)


def user_message(problem: Problem, config: PromptConfig) -> str:
    """Returns the question with its choices and the instruction. A chat's whole text is its question."""
    return _asked(problem.question, problem, config)


def as_chat(problem: Problem, config: PromptConfig) -> Chat:
    """Returns the chat to ask, which ends with the choices and the instruction. Its own system message wins."""
    *earlier, last = problem.messages or ({"role": "user", "content": problem.question},)
    if config.system is not None and not any(message["role"] == "system" for message in earlier):
        earlier.insert(0, {"role": "system", "content": config.system})
    return (*earlier, {**last, "content": _asked(last["content"], problem, config)})


def require_graded_form(problems: Sequence[Problem], config: PromptConfig) -> None:
    """Raises an InputError if the prompts ask for the answer in one form and the built-in grader looks for another.

    It takes the config as the user gave it, before it is settled.
    """
    if config.answer_format == "bare" or not (problems and config.check_answer_format):
        return
    graded = FORMS[config.answer_format]
    prompts = [f"{config.system or ''}\n{problem.question}\n{config.instruction or ''}" for problem in problems]
    others = [prompt for prompt in prompts if not graded.request.search(prompt)]
    counts = {name: sum(bool(form.request.search(prompt)) for prompt in others) for name, form in FORMS.items()}
    name = max(counts, key=counts.__getitem__)
    also = ", and prompt.instruction='' to add no instruction to theirs" if config.instruction is None else ""
    require(
        counts[name] < _SHARE_THAT_ASKS * len(prompts),
        f"{counts[name]:,} of {len(prompts):,} prompts ask for the answer {FORMS[name].title}, but it counts only "
        f"{graded.title}. Set prompt.answer_format={name} to grade that form{also}. If the difference is meant, set "
        "prompt.check_answer_format=false.",
    )


def chat_text(chat: Chat) -> str:
    return "\n\n".join(message["content"] for message in chat).strip()


def as_messages(cell: Any) -> list[Any]:
    """Returns the messages in a cell that holds a chat, as a list or as its JSON, and otherwise an empty list."""
    if isinstance(cell, str) and re.match(r"""\[\s*\{\s*["'](?:role|content|from|value)["']""", cell):
        cell = structure(cell, "prompt")
    is_chat = isinstance(cell, list) and all(isinstance(one, dict) and one.keys() & {"role", "from"} for one in cell)
    return cell if is_chat else []


def checked_chat(messages: Sequence[Mapping[str, Any]]) -> Chat:
    """Returns a chat that ends with the user or a tool, from messages with role and content, or from and value."""
    senders = [str(message.get("role") or message.get("from")).lower() for message in messages]
    roles = [_SHAREGPT_ROLES.get(sender, sender) for sender in senders]
    listed = f"the prompt's messages are from {', '.join(roles):.80}"
    require(set(roles) <= set(ROLES), f"{listed}. Give each a role of {', '.join(ROLES)}.")
    require(
        roles[-1:] in (["user"], ["tool"]),
        f"{listed}. End with one from the user; to begin the model's reply for it, set prompt.reply_start.",
    )
    require(not any(message.get("tool_calls") for message in messages), "a message has tool_calls. Write them as text.")
    return tuple(
        {"role": role, "content": _content(message.get("content", message.get("value")))}
        for role, message in zip(roles, messages, strict=True)
    )


def _content(value: Any) -> str:
    parts = value if isinstance(value, list) else [value]
    texts = [part.get("text") if isinstance(part, Mapping) else part for part in parts]
    require(all(isinstance(text, str) for text in texts), "a message's content is not text. Only text can be read.")
    return "".join(map(str, texts))


def _asked(text: str, problem: Problem, config: PromptConfig) -> str:
    choices = "\n".join(f"{ascii_uppercase[index]}. {choice}" for index, choice in enumerate(problem.choices))
    return "\n\n".join(part for part in (text, choices, config.settled(asks_for_box=True).instruction) if part)
