"""Training and auditing with tools, through the real sampler."""

import json
import threading

import pytest

from grpo_jax import InputError, Trainer, audit
from grpo_jax.sampling import programs
from grpo_jax.study.presets import flattened

ROWS = [{"prompt": [{"role": "user", "content": f"Find {n}."}], "secret": n} for n in range(8)]
SETTINGS = {
    "train": {"steps": 1, "prompts_per_step": 2, "learning_rate": 1e-4},
    "algo.group_size": 8,
    "sampling.max_new_tokens": 60,
    "hardware.devices": 1,
    "hardware.dtype": "float32",
}


def look(key: int) -> str:
    """Looks a key up.

    Args:
        key: Which one.
    """
    return "x" * key


def turns(completions, **_):
    return [len(chat) % 5 / 4 for chat in completions]


class Game:
    def reset(self, secret, **_):
        self.secret, self.seen = secret, []

    def look(self, key: int) -> str:
        """Looks a key up.

        Args:
            key: Which one.
        """
        self.seen.append(key)
        return str(self.secret)

    def get_reward(self):
        return min(len(self.seen), 2) / 2


def first_step(model, changes=None, rows=ROWS, **arguments):
    chats = []

    def reward(completions, **_):
        chats.extend(completions)
        return turns(completions)

    arguments = arguments or {"tools": [look]}
    (metrics,) = Trainer(model, rows, rewards=reward, settings=SETTINGS | (changes or {}), **arguments).steps()
    return metrics, chats


def test_later_turns_are_sampled_from_their_whole_context_which_is_computed_once(caller, monkeypatch):
    prefills, prefill = [], programs.prefill
    monkeypatch.setattr(programs, "prefill", lambda *given: prefills.append(1) or prefill(*given))
    metrics, chats = first_step(caller)
    assert max(map(len, chats)) >= 5 and 0 < metrics["tool_errors"] < 1 and metrics["grad_norm"] > 0
    assert metrics["logprob_gap"] < 1e-5 and len(prefills) == 1
    answers = {one["content"] for chat in chats for one in chat if one["role"] == "tool"}
    assert answers == {"x", "xx"}  # The message about a malformed call is too long for these 60 tokens.


@pytest.mark.parametrize("changes", [{"hardware.slots": 3}, {"hardware.emulate": "gpu", "hardware.slots": 6}])
def test_slots_and_shapes_change_no_conversation(changes, caller):
    metrics, chats = first_step(caller, changes)
    assert chats == first_step(caller)[1] and metrics["logprob_gap"] < 1e-5


def test_a_rollout_that_waits_for_a_tool_holds_up_no_other(caller):
    """The first call returns only once another rollout has had its answer, and has called again in a later turn."""
    first, went_on = threading.Lock(), threading.Event()

    class Slow(Game):
        def look(self, key: int) -> str:
            """Looks a key up.

            Args:
                key: Which one.
            """
            self.seen.append(key)
            if first.acquire(blocking=False):
                return "late" if went_on.wait(60) else "never"
            if len(self.seen) > 3:
                went_on.set()
            return "x"

    _, chats = first_step(
        caller, {"train.prompts_per_step": 8, "sampling.max_new_tokens": 64}, environment_factory=Slow
    )
    assert went_on.is_set() and "never" not in str(chats)


def test_the_limit_on_turns_cuts_a_rollout_off(caller):
    metrics, chats = first_step(caller, {"tools.max_turns": 2})
    assert max(sum(one["role"] == "assistant" for one in chat) for chat in chats) == 2
    assert all(chat[-1]["role"] == "assistant" for chat in chats) and metrics["cut_off"] > 0


def test_an_environment_may_write_each_rollouts_prompt(caller):
    numbers = iter(range(99))

    class Writer(Game):
        def reset(self):
            super().reset(3)
            return f"Game {next(numbers)}"

    metrics, _ = first_step(caller, rows=None, environment_factory=Writer)
    assert metrics["logprob_gap"] < 1e-5 and 0 < metrics["reward/Writer"] < 1 and next(numbers) == 16


def test_an_environment_is_audited_by_its_own_reward(caller, tmp_path, undrawn):
    rows = [{"prompt": "Find it.", "secret": n} for n in range(8)]
    settings = SETTINGS | {"evaluation.temperature": 1.0, "evaluation.samples": 2}
    arguments = {"environment_factory": Game, "run_dir": tmp_path}
    report = audit(caller, rows[:4], rows[4:], settings=settings, **arguments)
    records = [json.loads(line) for line in next(tmp_path.rglob("base/*/predictions.jsonl")).read_text().splitlines()]
    assert len(records) == 8 and {record["correct"] for record in records} == {0, 0.5, 1}
    assert report["accuracy"]["base"]["value"] == pytest.approx(sum(record["correct"] for record in records) / 8)
    for record in records:
        assert record["messages"][0] == {"role": "user", "content": "Find it."}
        assert record["messages"][-1]["role"] == "assistant"
    assert any(one["role"] == "tool" for record in records for one in record["messages"])
    assert audit(caller, rows[:4], rows[4:], settings=settings, **arguments)["accuracy"] == report["accuracy"]
    with pytest.raises(InputError, match="max_turns was 32"):
        audit(caller, rows[:4], rows[4:], settings=settings | {"tools.max_turns": 3}, **arguments)


def test_a_changed_grader_is_found_and_applied_on_stored_conversations(caller, tmp_path, undrawn):
    def run(grader, **changes):
        grader.__name__ = "grader"
        settings = SETTINGS | {"study": "crossfit", "evaluation.temperature": 1.0} | changes
        report = audit(caller, test=ROWS, tools=[look], grader=grader, settings=settings, run_dir=tmp_path)
        return report["accuracy"]["base"]["value"]

    def other(completions):
        return [1 - score for score in turns(completions)]

    before = run(lambda completions: turns(completions))
    assert run(lambda completions: turns(completions)) == before
    with pytest.raises(InputError, match="has changed"):
        run(other)
    assert run(other, **{"reward.accept_edits": True}) == pytest.approx(1 - before)


def test_methods_are_compared_on_a_task_with_tools_from_the_command_line(caller, command, write, tmp_path, undrawn):
    files = [write(f"{n}.jsonl", "".join(json.dumps(row) + "\n" for row in ROWS[n::2])) for n in range(2)]
    arguments = [f"model.path={caller}", "data=files", f"data.train={files[0]}", f"data.test={files[1]}"]
    arguments += [f"tools.functions=[{__name__}:look]", f"grading.function={__name__}:turns"]
    assert "look <tool_call>" in command("check", *arguments)
    arguments += [f"{key}={value}" for key, value in flattened(SETTINGS).items()]
    command("train", *arguments, "study=compare", "study.algorithms=[grpo,rloo]", f"run_dir={tmp_path / 'run'}")
    assert json.loads((tmp_path / "run" / "report.json").read_text())["comparison"]


def test_what_cannot_work_is_refused_before_training(caller, tiny_model):
    def bare(key):
        return key

    for model, arguments, message in [
        (tiny_model, {"tools": [look]}, "does not show tools"),
        (caller, {"tools": [bare]}, "The tool bare cannot be described"),
        (caller, {"tools": [look], "environment_factory": Game}, "Two tools are called look"),
        (caller, {"environment_factory": dict}, "no method reset"),
        (caller, {"environment_factory": {"game": Game}}, "None in its environment column"),
    ]:
        with pytest.raises(InputError, match=message):
            Trainer(model, ROWS, rewards=turns, settings=SETTINGS, **arguments)
