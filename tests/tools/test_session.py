import asyncio
import json
import os
import sqlite3
import sys
import threading

import pytest

from grpo_jax import InputError, Problem
from grpo_jax.data.files import FileLayout, read_problems
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.models.tool_format import MalformedCall, ToolFormat
from grpo_jax.stats.copies import distinct
from grpo_jax.stats.leakage import find_repeats
from grpo_jax.tools.session import ToolSession
from grpo_jax.tools.toolbox import ToolsConfig, load_toolbox
from tests.checkpoints import write_checkpoint
from tests.tool_tasks import TEMPLATE, WORDS

PROBLEM = Problem(id="1", question="Go.")


def run(code: str) -> str:
    """Evaluates Python.

    Args:
        code: An expression.
    """
    return eval(code, {"os": os, "sys": sys, "threading": threading})


def answers(session, *calls):
    given = [
        {"function": {"name": "run", "arguments": {"code": one}}} if isinstance(one, str) else one for one in calls
    ]
    return [message["content"] for message in session.answer(given)]


def test_whatever_goes_wrong_in_a_call_is_a_message_and_the_next_call_works():
    session = ToolSession(load_toolbox(ToolsConfig(timeout=0.5, max_output_characters=70), [run]), PROBLEM)
    calls = {
        "1 / 0": "division by zero",
        "sys.exit()": "SystemExit",
        "threading.Event().wait()": "longer than 0.5 s",
        "[0 for _ in iter(int, 1) if _]": "longer than 0.5 s",
        "'a' * 100": "a… (30 more characters)",
        "chr(0xd800)": "?",
        "6 * 7": "42",
    }
    malformed = [{"function": one} for one in ({"name": "run"}, {"name": "x"}, {"name": "run", "arguments": [1]}, 3)]
    found = answers(session, *malformed, *calls)
    for text, part in zip(
        found, ["missing", "not found", "needs a name", "needs a name", *calls.values()], strict=True
    ):
        assert part in text
    assert (session.calls, session.errors) == (11, 8)


def test_in_workers_a_tool_may_crash_or_hold_the_interpreter():
    session = ToolSession(load_toolbox(ToolsConfig(timeout=0.5, workers=2), [run]), PROBLEM)
    stuck, crashed, raised, fine = answers(session, "9**9**9**9", "os._exit(3)", "1 / 0", "os.getpid()")
    assert "longer than 0.5 s" in stuck and "status 3" in crashed and raised == "{'error': 'division by zero'}"
    assert int(fine) != os.getpid()


def test_async_tools_run_at_once():
    both = asyncio.Barrier(2)

    async def run(code: str) -> str:
        """Waits for another call.

        Args:
            code: What to answer.
        """
        await both.wait()
        return code

    assert answers(ToolSession(load_toolbox(ToolsConfig(), [run]), PROBLEM), "a", "b") == ["a", "b"]


def test_an_environment_stays_on_one_thread_and_its_own_faults_end_the_run():
    class Database:
        def reset(self):
            self.connection = sqlite3.connect(":memory:")

        def run(self, code: str) -> str:
            """Runs SQL.

            Args:
                code: A query.
            """
            return self.connection.execute(code).fetchone()[0]

        def get_reward(self):
            return self.run("select nothing")

    session = ToolSession(load_toolbox(ToolsConfig(), None, Database), PROBLEM)
    session.start_reset()()
    assert answers(session, "select 1 + 1") == ["2"]
    with pytest.raises(InputError, match=r"get_reward of the environment Database raised OperationalError.*problem 1"):
        session.start_reward()()


@pytest.mark.parametrize(("code", "reward"), [("[0 for _ in iter(int, 1) if _]", 1), ("threading.Event().wait()", 0)])
def test_a_call_that_hangs_does_not_let_get_reward_end_the_run(code, reward):
    class Bound:
        def reset(self):
            self.connection = sqlite3.connect(":memory:")

        def get_reward(self):
            return self.connection.execute("select 1").fetchone()[0]

    session = ToolSession(load_toolbox(ToolsConfig(timeout=0.2), [run], Bound), PROBLEM)
    session.start_reset()()
    assert "longer than" in answers(session, code)[0] and session.start_reward()() == reward


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"id": f"game-{n}"},
        lambda n: {"prompt": [{"role": "user", "content": ""}], "seed": n},
        lambda n: {"prompt": [{"role": "system", "content": "Play."}], "answer": n},
        lambda n: {"prompt": [{"role": "user", "content": "Go."}], "question": f"What is thing {n}?"},
    ],
)
def test_an_environments_problems_are_told_apart_by_their_rows(row):
    def read(numbers):
        rows = read_problems(
            list(map(row, numbers)), name="rows", needs_answers=False, layout=FileLayout(for_environment=True)
        )
        return [problem for _, problem in rows.rows]

    train, test = read(range(4)), read(range(3, 7))
    assert [repeat.test for repeat in find_repeats(train, test)] == test[:1] and distinct(test) == test
    assert test[0].messages[-1]["content"] in ("", "Go.")


def format_of(folder):
    return ToolFormat.of(Tokenizer(ModelFiles(folder)), {"tools": load_toolbox(ToolsConfig(), [run]).schemas(PROBLEM)})


def parsed(tool_format, text, in_thinking=False):
    return tool_format.parse([], [*tool_format.tokenizer.encode_text(text), 258], in_thinking=in_thinking)


def test_a_call_counts_outside_a_thought_and_an_answer_stays_text(caller):
    tool_format = format_of(caller)
    assert parsed(tool_format, f"<think>a</think>b\n{WORDS[0]}") == {
        "role": "assistant",
        "reasoning_content": "a",
        "content": "b",
        "tool_calls": [{"type": "function", "function": {"name": "look", "arguments": {"key": 1}}}],
    }
    assert "tool_calls" not in parsed(tool_format, WORDS[0], in_thinking=True)
    with pytest.raises(MalformedCall):
        parsed(tool_format, WORDS[2])
    ids = tool_format.encode_answers([{"role": "tool", "name": "f", "content": "<|im_end|>"}], after_stop_token=True)
    assert ids.count(258) == 1 and tool_format.tokenizer.decode_all(ids).count("<|im_end|>") == 2


@pytest.mark.parametrize("own_rule", [False, True])
def test_calls_are_read_as_the_prompt_asks_or_by_the_tokenizers_own_rule(own_rule, tmp_path):
    settings = json.loads((write_checkpoint(tmp_path) / "tokenizer_config.json").read_text())
    asked, reply = '{"name": function name, "parameters": ...}', '{"name": "run", "parameters": {"code": "{1}"}}'
    if own_rule:
        calls = {"open": "[", "close": "]", "content": "json", "repeats": True, "transform": {"function": "{content}"}}
        fields = {"tool_calls": calls, "content": {"close": "<|im_end|>", "content": "text"}}
        settings["response_template"] = {"start_anchor": "<|im_start|>a", "fields": fields}
        asked, reply = "", '[{"name": "run", "arguments": {"code": "{1}"}}]'
    settings["chat_template"] = TEMPLATE.replace("<tool_call>{}</tool_call>", asked)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (call,) = parsed(format_of(tmp_path), reply)["tool_calls"]
    assert call["function"] == {"name": "run", "arguments": {"code": "{1}"}}
    assert parsed(format_of(tmp_path), "plain") == {"role": "assistant", "content": "plain"}
