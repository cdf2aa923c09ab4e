"""What the model is asked: a problem as a chat."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_uppercase
from typing import Any, Literal

from grpo_jax.data.answer_forms import FORMS, MarkedFormat
from grpo_jax.data.problem import Chat, Problem
from grpo_jax.errors import require

AnswerFormat = Literal[MarkedFormat, "bare"]

ROLES = ("system", "developer", "user", "assistant", "tool")
# Fewer prompts than this that name another form are taken for chance.
_SHARE_THAT_ASKS = 0.05


@dataclass(frozen=True, kw_only=True)
class PromptConfig:
    """`reply_start` is written for the model. A bare answer is all that the model writes after it.

    An `instruction` of None is settled once it is known who grades. A `raw` prompt gets no chat template.
    `chat_template_kwargs` are the template's arguments, such as `enable_thinking`.
    """

    system: str | None = None
    instruction: str | None = None
    reply_start: str = ""
    answer_format: AnswerFormat = "boxed"
    raw: bool = False
    chat_template_kwargs: dict[str, Any] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        for key, given in (("system", self.system is not None), ("chat_template_kwargs", self.chat_template_kwargs)):
            require(not (self.raw and given), f"prompt.raw=true has no chat template to place prompt.{key}.")

    def framing(self, problem: Problem) -> dict[str, Any]:
        """What the tokenizer needs beside the problem's chat. As in TRL, a row's own arguments win."""
        template_kwargs = (self.chat_template_kwargs or {}) | problem.chat_template_kwargs
        return {"reply_start": self.reply_start, "raw": self.raw, "template_kwargs": template_kwargs}

    def settled(self, *, asks_for_box: bool) -> "PromptConfig":
        """With `asks_for_box`, the instruction asks for the form that is graded."""
        default = FORMS["boxed" if self.answer_format == "bare" else self.answer_format].instruction
        return replace(self, instruction=default if asks_for_box else "") if self.instruction is None else self


def user_message(problem: Problem, config: PromptConfig) -> str:
    """For a chat, its whole text stands in for the question."""
    return _asked(problem.question, problem, config)


def as_chat(problem: Problem, config: PromptConfig) -> Chat:
    """Choices and the instruction end the last message. A chat's own system message comes before the config's."""
    *earlier, last = problem.messages or ({"role": "user", "content": problem.question},)
    if config.system is not None and not any(message["role"] == "system" for message in earlier):
        earlier.insert(0, {"role": "system", "content": config.system})
    return (*earlier, {**last, "content": _asked(last["content"], problem, config)})


def form_warnings(problems: Sequence[Problem], config: PromptConfig) -> list[str]:
    """Where the prompts ask for the answer in one form, and the built-in grader looks for another."""
    if config.answer_format == "bare" or not problems:
        return []
    graded = FORMS[config.answer_format]
    prompts = [f"{config.system or ''}\n{problem.question}\n{config.instruction or ''}" for problem in problems]
    others = [prompt for prompt in prompts if not graded.request.search(prompt)]
    counts = {name: sum(bool(form.request.search(prompt)) for prompt in others) for name, form in FORMS.items()}
    name = max(counts, key=counts.__getitem__)
    if counts[name] < _SHARE_THAT_ASKS * len(prompts):
        return []
    also = ", and prompt.instruction='' to add no instruction to theirs" if config.instruction is None else ""
    return [
        f"{counts[name]:,} of {len(prompts):,} prompts ask for the answer {FORMS[name].title}, but it counts only "
        f"{graded.title}. Set prompt.answer_format={name} to grade that form{also}."
    ]


def chat_text(chat: Chat) -> str:
    return "\n\n".join(message["content"] for message in chat).strip()


def checked_chat(messages: Sequence[Mapping[str, Any]]) -> Chat:
    roles = [str(message.get("role")).lower() for message in messages]
    listed = f"the prompt's messages are from {', '.join(roles):.80}"
    require(set(roles) <= set(ROLES), f"{listed}. Give each a role of {', '.join(ROLES)}.")
    require(
        roles[-1:] in (["user"], ["tool"]),
        f"{listed}. End with one from the user; to begin the model's reply for it, set prompt.reply_start.",
    )
    require(not any(message.get("tool_calls") for message in messages), "a message has tool_calls. Write them as text.")
    return tuple(
        {"role": role, "content": _content(message.get("content"))}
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
