"""One study from weights, from files of predictions and from a served model."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from grpo_jax import load_policy
from grpo_jax.grading.verifier import begin_in_thinking
from tests import runs
from tests.checkpoints import CONFIGS, random_tensors, write_checkpoint

ARMS = ("base", "standard", "oracle", "control", "easy", "hard", "core", "random")
FINDINGS = ("verdict", "accuracy", "opg", "scorecard", "controls", "difficulty", "distribution", "counterfactual")


class Server(ThreadingHTTPServer):
    """A loopback mock. `reply(body)` gives a choice, or a status."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.names, self.requests = f"http://127.0.0.1:{self.server_port}/v1", ["m"], []
        self.reply = lambda body: {"message": {"content": "\\boxed{1}"}, "finish_reason": "stop"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, {"data": [{"id": name} for name in self.server.names]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body | {"path": self.path, "key": self.headers["Authorization"]})
        reply = self.server.reply(body)
        self.answer(*((reply, {}) if isinstance(reply, int) else (200, {"choices": [reply]})))

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


@pytest.fixture
def scoring(write_rows, tmp_path, undrawn):
    rows = [{"id": f"p{n}", "question": f"What is {n} to the power of 0?", "answer": "1"} for n in range(1, 7)]
    return ["data=files", f"data.test={write_rows('test', rows)}", f"run_dir={tmp_path / 'run'}"]


def answer_prompts(run_dir, files, reply):
    """Does what the run asks of its user. It replaces each file, which is the easier mistake to make."""
    for name, file in files.items():
        if (asked := run_dir / "prompts" / f"{name}.jsonl").exists():
            rows = [json.loads(line) for line in asked.read_text().splitlines()]
            file.write_text("".join(json.dumps(row | reply(name, row)) + "\n" for row in rows))


def test_an_audit_gives_one_report_from_weights_from_files_and_from_a_server(
    command, write_rows, server, tmp_path, undrawn, one_device
):
    def problems(split, count):
        rng = np.random.default_rng(count)
        np.save(tmp_path / f"{split}.npy", rng.normal(size=(count, 4)))
        terms = rng.integers(11, 99, (count, 3)).tolist()
        rows = [{"question": "What is {} + {} + {}?".format(*t), "answer": str(sum(t))} for t in terms]
        return write_rows(split, [row | {"id": f"{split}{n}", "level": 1 + n % 2} for n, row in enumerate(rows)])

    def audit(folder, names):
        models = dict(zip(ARMS, map(str, names), strict=True))
        return command(
            "evaluate",
            *("study=audit", "study.controls=[random_reward]", "study.probes=[contamination,variants,pass_at_k]"),
            *("data=files", f"data.train={train}", f"data.test={test}", "grading.function=tests.rewards:by_hash"),
            *("sampling.max_new_tokens=4", "hardware.dtype=float32", "counterfactual.pairs=2", "distribution.bins=2"),
            *(f"distribution.{split}_embeddings={tmp_path / split}.npy" for split in ("train", "test")),
            *("contamination.problems=2", "variants.problems=2", "variants.each=1", "pass_at_k.problems=2"),
            # So cold that the files' and the server's own random numbers make no difference.
            *("pass_at_k.samples=2", "pass_at_k.temperature=1e-6"),
            *(f"model.path={models['base']}", f"models.random_reward=[{models['control']}]"),
            *(f"models.{role}=[{models[role]}]" for role in ("standard", "oracle", "core", "random")),
            *(f"models.specialists=[{models['easy']},{models['hard']}]", f"run_dir={tmp_path / folder}"),
        )

    def sample(model, body):
        policy = policies[model]
        prompt = body.get("messages") or policy._tokenizer.encode_text(body["prompt"])
        key = model, json.dumps(prompt), body["max_tokens"]
        with lock:
            if key not in sampled:
                ((sampled[key],),) = policy.generate([prompt], max_new_tokens=body["max_tokens"], temperature=0)
        return sampled[key].text, sampled[key].finish_reason

    def serve(body):
        text, finish_reason = sample(body["model"], body)
        return {
            **({"message": {"content": text}} if "messages" in body else {"text": text}),
            "finish_reason": finish_reason,
        }

    train, test, sampled, lock = problems("train", 10), problems("test", 12), {}, threading.Lock()
    folders = [
        write_checkpoint(tmp_path / arm, tensors=random_tensors(CONFIGS["qwen2-tied"], seed=n))
        for n, arm in enumerate(ARMS)
    ]
    policies = {arm: load_policy(folder, "float32") for arm, folder in zip(ARMS, folders, strict=True)}
    audit("weights", folders)
    expected = runs.findings(tmp_path / "weights")
    assert len({arm["value"] for arm in expected["accuracy"].values()}) > 2 and len(expected["probes"]) == 3

    paths = [tmp_path / f"{arm}-replies.jsonl" for arm in ARMS]
    assert audit("files", paths).count(" replies. Have its model answer ") == len(ARMS)
    assert not (tmp_path / "files/report.json").exists()
    names = ("base", "standard", "oracle", "random_reward", "level1", "level2", "core", "random")
    jobs = {f"{'external-' * (name != 'base')}{name}-seed0": arm for name, arm in zip(names, ARMS, strict=True)}
    answer_prompts(
        tmp_path / "files",
        dict(zip(jobs, paths, strict=True)),
        lambda job, row: dict(zip(("response", "finish_reason"), sample(jobs[job], row), strict=True)),
    )
    audit("files", paths)
    assert not list((tmp_path / "files/prompts").iterdir())

    server.names, server.reply = ARMS, serve
    audit("served", [f"{arm}@{server.url}" for arm in ARMS])
    for folder in ("files", "served"):
        found = runs.findings(tmp_path / folder)
        assert {key for key in expected if found[key] != expected[key]} == {"model", "notes"}
        assert set(FINDINGS) < set(found) and "not_run" not in found


def test_a_server_that_goes_away_loses_no_reply(server, scoring, command, refusal, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-this-server")
    arguments, answer = (
        [*scoring, f"model.path=m@{server.url}", "server.concurrency=1", "server.retries=1"],
        server.reply,
    )
    server.reply = lambda body: answer(body) if len(server.requests) in (1, 2, 4) else 503
    assert "answered 503" in refusal("evaluate", *arguments)
    server.reply, server.requests = answer, []
    command("evaluate", *arguments)
    assert len(server.requests) == 3 and runs.report(tmp_path / "run")["accuracy"]["base"]["value"] == 1
    assert server.requests[0] | {"key": None, "top_k": -1, "repetition_penalty": 1.0} == server.requests[0]


def test_a_key_goes_only_to_its_host_and_changes_no_honest_reply(
    server, scoring, command, refusal, tmp_path, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setenv("MY_KEY", "sk-no-key-required")
    server.names, text = ["m", "n"], "The required sum is \\boxed{1}"
    server.reply = lambda body: {"message": {"content": text}, "finish_reason": "stop"}
    models = [f"model.path=m@{server.url}", f"models.standard=[n@{server.url.replace('127.0.0.1', 'localhost')}]"]
    arguments = [*scoring, *models, "server.api_key_variable=MY_KEY"]
    assert "server.api_key_hosts" in refusal("evaluate", *arguments) and not server.requests
    command("evaluate", *arguments, "server.api_key_hosts=[127.0.0.1]")
    assert {(one["model"], one["key"]) for one in server.requests} == {("m", "Bearer sk-no-key-required"), ("n", None)}
    assert runs.rows(tmp_path / "run", "predictions", "base")[0]["response"] == text


def test_an_aborted_reply_is_asked_for_again(server, scoring, command, refusal, tmp_path):
    answer, aborted = server.reply, {"message": {"content": ""}, "finish_reason": "abort"}
    server.reply = lambda body: aborted if len(server.requests) == 1 else answer(body)
    arguments = [*scoring, f"model.path=m@{server.url}", "server.concurrency=1"]
    command("evaluate", *arguments)
    assert runs.report(tmp_path / "run")["accuracy"]["base"]["value"] == 1
    assert "server.extensions" in refusal("evaluate", *arguments, "server.extensions=false")


def test_thinking_that_the_template_opened_is_seen_where_most_replies_are_cut_off():
    texts = ["so \\boxed{1}"] * 19 + ["so</think>\\boxed{1}"]
    assert begin_in_thinking(texts, [False] * 19 + [True]) and not begin_in_thinking(texts, [True] * 20)


def test_a_server_of_another_model_is_refused(server, scoring, refusal):
    assert "does not serve other. It has m." in refusal("evaluate", *scoring, f"model.path=other@{server.url}")
    assert "no key, password or query" in refusal("evaluate", *scoring, "model.path=m@http://me:secret@127.0.0.1/v1")
    assert "not trained" in refusal("train", *scoring, f"model.path=m@{server.url}") and not server.requests


@pytest.mark.parametrize(
    ("message", "finish_reason", "setting", "text", "correct"),
    [
        ({"content": "\\boxed{1} END \\boxed{2}"}, "length", "sampling.stop=[END]", "\\boxed{1} END", True),
        ({"content": "", "reasoning_content": "\\boxed{1}"}, "length", "", "<think>\\boxed{1}", False),
        ({"content": "\\boxed{1}", "reasoning": "So"}, "stop", "", "<think>So</think>\\boxed{1}", True),
        ({"content": " \\boxed{1}"}, "stop", "prompt.reply_start=So", "So \\boxed{1}", True),
        ({"content": "So \\boxed{1}"}, "stop", "prompt.reply_start=So", "So \\boxed{1}", True),
    ],
)
def test_a_served_reply_is_read_as_a_local_one(
    message, finish_reason, setting, text, correct, server, scoring, command, tmp_path
):
    server.reply = lambda body: {"message": message, "finish_reason": finish_reason}
    command("evaluate", *scoring, f"model.path=m@{server.url}", *setting.split())
    record = runs.rows(tmp_path / "run", "predictions", "base")[0]
    assert (record["response"], record["correct"], record["cut_off"]) == (text, correct, not correct)
    assert "stop" not in server.requests[0]


def test_a_file_of_predictions_answers_the_test_split_under_its_own_ids(
    scoring, command, refusal, write_rows, tmp_path
):
    rows = [{"id": f"p{n}", "response": f"\\boxed{{{n % 2}}}"} for n in range(1, 7)]
    arguments = [*scoring, f"model.path={write_rows('mine', rows)}"]
    command("evaluate", *arguments)
    assert runs.report(tmp_path / "run")["accuracy"]["base"]["value"] == 0.5
    write_rows("mine", [row | {"response": "\\boxed{1}"} for row in rows])
    assert "now has another reply" in refusal("evaluate", *arguments)
    write_rows("mine", [row | {"question": "Something else?"} for row in rows])
    assert "Something else" in refusal("evaluate", *arguments, f"run_dir={tmp_path / 'other'}")


def test_pass_rates_are_asked_for_in_one_round(own_data, command, tmp_path, undrawn):
    train, test = ([{"id": f"{s}{n}", "question": f"{s} {n}?", "answer": str(n % 2)} for n in range(4)] for s in "ab")
    base, run = tmp_path / "base.jsonl", tmp_path / "run"
    arguments = [*own_data(train, test), f"model.path={base}", f"run_dir={run}", "splits_only=true", "study=difficulty"]
    arguments += ["difficulty.source=pass_rate", "difficulty.levels=[1,5]", "difficulty.samples=4"]
    assert "lacks 32 replies" in command("train", *arguments)
    answer_prompts(run, {"planning": base}, lambda *_: {"response": "\\boxed{1}"})
    command("train", *arguments)
    assert [json.loads(line)["id"] for line in (run / "splits/difficulty-level1.jsonl").open()] == ["a1", "a3"]


def test_splits_need_no_supported_architecture(command, small_run, tmp_path):
    model = write_checkpoint(tmp_path / "experts")
    config = json.loads((model / "config.json").read_text()) | {"model_type": "qwen2_moe", "num_experts": 8}
    (model / "config.json").write_text(json.dumps(config))
    command("train", *small_run, f"model.path={model}", "study=audit", "distribution.clusters=99", "splits_only=true")
    assert len((tmp_path / "run/splits/train.jsonl").read_text().splitlines()) == 10


def test_cross_fitted_models_are_scored_on_the_halves_that_were_written(
    server, command, refusal, write_rows, tmp_path, undrawn
):
    def remembers(body):
        seen = (tmp_path / f"run/splits/crossfit-{body['model']}.jsonl").read_text()
        return {"message": {"content": "\\boxed{1}" * (body["messages"][0]["content"].partition("\n")[0] in seen)}}

    pool = write_rows("pool", [{"question": f"Is it {n}?", "answer": "1"} for n in range(10, 50)])
    server.names, server.reply = ["0-a", "0-b", "1-a", "1-b"], remembers
    models = [f"{name}@{server.url}" for name in server.names]
    arguments = ["study=crossfit", "seeds=[0,1]", "data=files", f"data.test={pool}", f"run_dir={tmp_path / 'run'}"]
    command("train", *arguments, f"model.path={models[0]}", "splits_only=true")
    arguments.append(f"models.crossfit=[{','.join(models)}]")
    assert "holds other problems" in refusal("evaluate", *arguments, "data.seed=1")
    command("evaluate", *arguments)
    assert runs.report(tmp_path / "run")["crossfit"]["external"]["value"] == 1


def test_a_served_teacher_gives_sft_its_targets(server, audited, own_data, tmp_path):
    train = [{"id": f"a{n}", "question": f"Say {n}.", "answer": str(n)} for n in (1, 2)]
    test = [{"question": "Why?", "answer": "1"}]
    audited(*own_data(train, test), "study.algorithms=[sft]", "sft.targets=sampled", f"sft.teacher=m@{server.url}")
    stored = json.loads((runs.folder(tmp_path / "run", "sft-standard") / "sampled_targets.json").read_text())
    assert stored["targets"] == {"a1": "\\boxed{1}"}
