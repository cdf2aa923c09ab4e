"""What reasoning models need: arguments of the chat template, stop strings, thinking, and tags that are tokens."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import grpo_jax
from grpo_jax import InputError, Problem, load_policy
from grpo_jax.data.files import load_problems
from grpo_jax.data.prompts import PromptConfig
from grpo_jax.grading.verifier import Verifier
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.sources.loader import ModelLoader
from grpo_jax.training.sft import SFTConfig, written_targets
from tests import runs, tiny
from tests.checkpoints import CONFIGS, TEMPLATE, random_tensors, write_checkpoint

THINKING = TEMPLATE + "{% if enable_thinking %}<think>\n{% endif %}"
QUESTION = [{"role": "user", "content": "Think in <think> tags."}]


def with_template(folder, template):
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": template}))
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """After a new line it writes <answer>7</answer>xyz, where both tags are special tokens, and "xy" is one token."""
    config = CONFIGS["qwen2-untied"] | {"hidden_size": 272, "head_dim": 8}
    tensors = {name: np.zeros_like(tensor) for name, tensor in random_tensors(config).items()}
    folder = with_template(write_checkpoint(tmp_path_factory.mktemp("scripted"), config), THINKING)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["<answer>", "</answer>"])
    tokenizer.add_tokens(["xy"])
    tokenizer.save(str(folder / "tokenizer.json"))
    ids = tokenizer.encode("\n<answer>7</answer>xyz<|im_end|>").ids
    tensors["model.embed_tokens.weight"][:], tensors["model.norm.weight"][:] = np.eye(272), 1
    tensors["lm_head.weight"][ids[1:], ids[:-1]] = 10
    return write_checkpoint(folder, config, tensors, tokenizer=False)


@pytest.fixture
def scored(model, audited, write, tmp_path):
    """The base model's records, for a test split of these rows."""

    def run(rows, *changes):
        for split, own in (("train", [{"question": "Other?", "answer": 1}]), ("test", rows)):
            write(f"{split}.jsonl", "\n".join(map(json.dumps, own)))
        files = ["data=files", *(f"data.{split}={tmp_path / split}.jsonl" for split in ("train", "test"))]
        sizes = ["data.train_size=null", "data.test_size=null", "train.steps=1", "sampling.max_new_tokens=8"]
        audited(f"model.path={model}", "prompt.answer_format=tags", *files, *sizes, *changes)
        return runs.rows(tmp_path / "run", "predictions", "base")

    return run


def asked(question, **columns):
    return {"question": question, "answer": 7, **columns}


def test_an_answer_inside_a_think_that_the_template_opened_is_none_and_a_row_overrides_the_setting(scored):
    rows = [asked("A?"), asked("B? <think> first.", chat_template_kwargs={"enable_thinking": False})]
    records = scored(rows, "prompt.chat_template_kwargs={enable_thinking: true}")
    assert [record["response"] for record in records] == ["<answer>7</answer>xyz"] * 2
    assert [(record["correct"], record["lenient"]) for record in records] == [(False, False), (True, True)]


def test_a_run_knows_its_rows_template_arguments(scored):
    scored([asked("A?", chat_template_kwargs={"enable_thinking": False})])
    with pytest.raises(InputError, match="test problems was"):
        scored([asked("A?", chat_template_kwargs={"enable_thinking": True})])


def test_a_run_from_before_the_column_was_read_goes_on_without_it(scored, monkeypatch, tmp_path):
    rows = [asked("A?", chat_template_kwargs={"enable_thinking": True})]
    with monkeypatch.context() as earlier:
        earlier.setattr("grpo_jax.data.rows.RowReader._template_kwargs", lambda *_: {})
        scored(rows)
    runs.backdate(tmp_path / "run")
    assert scored(rows, "train.steps=2")[0]["correct"]


def test_stop_strings_end_the_replies_of_training_and_scoring(scored, tmp_path):
    (record,) = scored([asked("A?")], "sampling.stop=['</answer>']")
    assert (record["response"], record["tokens"], record["cut_off"]) == ("<answer>7</answer>", 3, False)
    assert {row["response"] for row in runs.rows(tmp_path / "run", "samples")} == {"<answer>7</answer>"}


@pytest.mark.parametrize(
    ("stop", "most", "text", "tokens", "reason"),
    [
        (["z", "7</"], 8, "<answer>7</", 3, "stop"),
        (["x"], 8, "<answer>7</answer>x", 4, "stop"),
        (["z"], 5, "<answer>7</answer>xyz", 5, "stop"),
        (["z"], 4, "<answer>7</answer>xy", 4, "length"),
        (["assistant"], 8, "<answer>7</answer>xyz", 6, "stop"),
    ],
)
def test_a_stop_string_may_span_tokens_or_end_inside_one(model, one_device, stop, most, text, tokens, reason):
    ((reply,),) = load_policy(model).generate(["A?"], max_new_tokens=most, temperature=0, stop=stop)
    assert (reply.text, len(reply.token_ids), len(reply.log_probs), reply.finish_reason) == (
        text,
        tokens,
        tokens,
        reason,
    )


@pytest.fixture(scope="module")
def unstopped(tiny_model):
    policy = load_policy(tiny_model)
    return policy, policy.generate(["A?", "B?"], max_new_tokens=40, samples=3)


@pytest.mark.parametrize("stop", [["a", "b", "c", "d", "e", "1", "2"], ["\ufffd\ufffd\ufffd"]])
def test_a_stopped_reply_is_the_start_of_the_one_that_would_have_been_sampled(unstopped, stop):
    policy, whole = unstopped
    stopped = policy.generate(["A?", "B?"], max_new_tokens=40, samples=3, stop=stop)
    pairs = [pair for groups in zip(stopped, whole, strict=True) for pair in zip(*groups, strict=True)]
    assert any(8 < len(short.token_ids) < len(long.token_ids) for short, long in pairs)
    for short, long in pairs:
        assert short.token_ids == long.token_ids[: len(short.token_ids)]
        assert not any(text in short.text[:-1] for text in stop)


@given(st.lists(st.sampled_from(["<think>", "</think>", "\\boxed{7}", " so "]), max_size=6))
def test_only_a_box_after_all_thinking_and_outside_it_counts(parts):
    thinking = right = False
    for part in parts:
        thinking = {"<think>": True, "</think>": False}.get(part, thinking)
        right = part != "</think>" and (right or (part == "\\boxed{7}" and not thinking))
    (grade,) = grpo_jax.grade(["".join(parts)], ["7"])
    assert grade.correct == grade.lenient == right


@pytest.mark.parametrize(
    ("ending", "framing", "opened"),
    [
        ("", {}, False),
        ("<think>\n", {}, True),
        ("<think>\nOkay,", {}, True),
        ("<think>\n\n</think>\n", {}, False),
        ("<think>", {"reply_start": "</think>"}, False),
        ("", {"reply_start": "<think>"}, True),
        ("", {"raw": True}, False),
    ],
)
def test_a_prompt_opens_thinking_only_after_its_messages(ending, framing, opened, tmp_path):
    tokenizer = Tokenizer(ModelFiles(with_template(write_checkpoint(tmp_path), TEMPLATE + ending)))
    assert tokenizer.opens_thinking(QUESTION, **framing) == opened


@pytest.mark.parametrize(
    ("closed", "setting", "right"),
    [(1, "null", [3, 1]), (0, "null", [3, 3]), (1, "true", [0, 1]), (1, "false", [3, 3])],
)
def test_prediction_files_show_that_their_template_opened_thinking(closed, setting, right, write, command, tmp_path):
    def file(name, count):
        replies = ["so</think>\\boxed{7}"] * count + ["maybe \\boxed{7}, but"] * (3 - count)
        return write(name, "\n".join(json.dumps({"id": n, "response": x, "gold": 7}) for n, x in enumerate(replies)))

    files = [f"predictions.standard=[{file('a.jsonl', 0)}]", f"predictions.oracle=[{file('b.jsonl', closed)}]"]
    command("report", *files, f"run_dir={tmp_path / 'run'}", f"predictions.in_thinking={setting}")
    records = [path.read_text() for path in sorted(tmp_path.glob("run/arms/*/seed0/predictions.jsonl"), reverse=True)]
    assert [text.count('"correct": true') for text in records] == right


def test_a_turn_token_can_be_a_stop_string(model, one_device, tmp_path):
    folder = with_template(
        shutil.copytree(model, tmp_path / "model"),
        "{{ '</answer>' ~ messages | join(attribute='content', d='</answer>') }}\n\n",
    )
    ((reply,),) = load_policy(folder).generate(["A?"], max_new_tokens=8, temperature=0, stop=["</answer>"])
    assert len(reply.token_ids) == 3


def test_sft_closes_a_thought_that_the_template_opened(model, grader):
    prompt = PromptConfig(chat_template_kwargs={"enable_thinking": True})
    loaded, verifier = (
        ModelLoader(hardware=tiny.hardware()).local(str(model)),
        Verifier(built_in=grader, prompt_config=prompt),
    )
    generator = loaded.generator(verifier)
    problem = Problem(id="1", question="A?", answer="7", solution="So \\boxed{7}.")
    for targets in ("answers", "solutions"):
        (target,) = written_targets([problem], SFTConfig(targets=targets), generator).values()
        assert loaded.grade(verifier, [target], [problem], [True])[0].correct


def test_a_bare_answer_that_could_only_lie_inside_a_thought_is_refused(model, refused):
    bare = ["prompt.answer_format=bare", "prompt.reply_start=It is", "prompt.chat_template_kwargs.enable_thinking=true"]
    assert "Begin prompt.reply_start with </think>" in refused(f"model.path={model}", *bare)


def test_a_trainer_from_before_the_column_was_read_goes_on_without_it(model, tmp_path, monkeypatch):
    def steps(count):
        rows = [asked("A?", chat_template_kwargs={"enable_thinking": True})]
        settings = {
            "train.steps": count,
            "sampling.max_new_tokens": 8,
            "hardware.devices": 1,
            "prompt.answer_format": "tags",
        }
        return list(grpo_jax.Trainer(model, rows, settings=settings, run_dir=tmp_path).steps())

    with monkeypatch.context() as earlier:
        earlier.setattr("grpo_jax.data.rows.RowReader._template_kwargs", lambda *_: {})
        steps(1)
    assert [(row["step"], row["reward"]) for row in steps(2)] == [(2, 1)]


def test_a_template_that_reads_the_clock_gets_one_date(model, tmp_path):
    folder = with_template(shutil.copytree(model, tmp_path / "model"), "{{ strftime_now('%d %B %Y %S.%f') }}")
    assert Tokenizer(ModelFiles(folder)).render(QUESTION) == "26 July 2024 00.000000"


@pytest.mark.parametrize(
    "setting",
    ["prompt.chat_template_kwargs={enable_thinking:true}", "+prompt.chat_template_kwargs.enable_thinking=true"],
)
def test_the_command_line_gives_the_template_its_arguments(model, command, setting):
    assert "assistant\n<think>" in command("check", f"model.path={model}", "data.train_size=2", setting)


def test_an_argument_that_the_template_does_not_read_is_refused(model, refused):
    assert "does not read enable_thinkng" in refused(
        f"model.path={model}", "prompt.chat_template_kwargs.enable_thinkng=1"
    )


def test_the_column_is_read_from_a_cell_of_text_and_a_wrong_one_is_named(write):
    header = "question,answer,chat_template_kwargs\n"
    problems = load_problems(write("a.csv", header + 'A?,1,"{""enable_thinking"": false, ""n"": 2}"\nB?,2,\n'))
    assert [problem.chat_template_kwargs for problem in problems] == [{"enable_thinking": False, "n": 2}, {}]
    with pytest.raises(InputError, match="must be an object"):
        load_problems(write("b.csv", header + "A?,1,[1]\n"))
