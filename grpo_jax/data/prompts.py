"""What the model is asked: a problem as a chat."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Any, Literal

from grpo_jax.data.problem import Chat, Problem
from grpo_jax.errors import require

BOXED_INSTRUCTION = "Please reason step by step, and put your final answer within \\boxed{}."
ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass(frozen=True, kw_only=True)
class PromptConfig:
    """`reply_start` is written for the model. A bare answer is all that the model writes after it.

    An `instruction` of None is settled once it is known who grades. A `raw` prompt gets no chat template.
    """

    system: str | None = None
    instruction: str | None = None
    reply_start: str = ""
    answer_format: Literal["boxed", "bare"] = "boxed"
    raw: bool = False

    def __post_init__(self) -> None:
        require(not self.raw or self.system is None, "prompt.raw=true has no chat template to place prompt.system.")

    def settled(self, *, asks_for_box: bool) -> "PromptConfig":
        default = BOXED_INSTRUCTION if asks_for_box else ""
        return replace(self, instruction=default) if self.instruction is None else self


def user_message(problem: Problem, config: PromptConfig) -> str:
    """For a chat, its whole text stands in for the question."""
    return _asked(problem.question, problem, config)


def as_chat(problem: Problem, config: PromptConfig) -> Chat:
    """Choices and the instruction end the last message. A chat's own system message comes before the config's."""
    *earlier, last = problem.messages or ({"role": "user", "content": problem.question},)
    if config.system is not None and not any(message["role"] == "system" for message in earlier):
        earlier.insert(0, {"role": "system", "content": config.system})
    return (*earlier, {**last, "content": _asked(last["content"], problem, config)})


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
