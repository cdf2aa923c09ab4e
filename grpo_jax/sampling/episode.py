"""A rollout of several turns: after each reply its tools are run, and their answers become tokens to go on from."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

from grpo_jax.data.problem import Chat
from grpo_jax.models.stream import Ids
from grpo_jax.models.tool_format import MalformedCall, ToolFormat
from grpo_jax.runtime.threads import CallThread
from grpo_jax.tools.session import Conversation, Message, ToolSession


class Episode:
    """Keeps one rollout's messages. The model and the tools share `max_new_tokens`, in at most `max_turns` replies.

    `last_reply` holds the ids of the model's latest turn. `cut_off` says that a limit ended the rollout at a tool call.
    """

    def __init__(
        self,
        session: ToolSession,
        tool_format: ToolFormat,
        chat: Chat,
        prompt_ids: Ids,
        *,
        in_thinking: bool,
        max_new_tokens: int,
        max_turns: int,
    ) -> None:
        self._session, self._format, self._chat, self.prompt_ids = session, tool_format, chat, prompt_ids
        self._in_thinking, self._max_new_tokens, self._turns_left = in_thinking, max_new_tokens, max_turns
        self._messages: list[Message] = []
        self._ids: list[int] = []
        self.last_reply: Ids = ()
        self.cut_off = False

    def respond(self, completion_ids: Ids) -> Future[Ids]:
        """Takes all the ids so far, which end with a reply. The future holds the ids to add, or none at the end."""
        return CallThread().submit(partial(self._respond, completion_ids))

    def finish(self, completion_ids: Ids) -> Callable[[], Conversation]:
        """Takes the rollout's final ids, and returns what waits for the environment's reward."""
        if len(completion_ids) > len(self._ids):
            self._add_reply(completion_ids)
        session, reward = self._session, self._session.start_reward()
        return lambda: Conversation(
            prompt=list(self._chat),
            completion=self._messages,
            environment=session.environment,
            reward=reward(),
            calls=session.calls,
            errors=session.errors,
        )

    def _respond(self, completion_ids: Ids) -> Ids:
        fault, calls = self._add_reply(completion_ids), self._messages[-1].get("tool_calls")
        self._turns_left -= 1
        if not (fault or calls):
            return ()
        added: Sequence[int] = ()
        if self._turns_left:
            answers = [self._session.refuse("unknown", fault)] if fault else self._session.answer(calls or ())
            stopped = completion_ids[-1] in self._format.tokenizer.stop_ids
            added = self._format.encode_answers(answers, after_stop_token=stopped)
        if not added or len(self._ids) + len(added) >= self._max_new_tokens:
            self.cut_off = True
            return ()
        self._messages += answers
        self._ids += added
        return added

    def _add_reply(self, completion_ids: Ids) -> str | None:
        """Adds the newest reply to the messages, and returns what is wrong with its calls."""
        before, self.last_reply = [*self.prompt_ids, *self._ids], completion_ids[len(self._ids) :]
        self._ids += self.last_reply
        try:
            self._messages.append(self._format.parse(before, self.last_reply, in_thinking=self._in_thinking))
        except MalformedCall as fault:
            self._messages.append({"role": "assistant", "content": self._format.tokenizer.decode(self.last_reply)})
            return str(fault)
        return None
