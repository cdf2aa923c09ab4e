"""Partial credit, and graders that are slow."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from grpo_jax import InputError, Problem, Trainer, audit
from grpo_jax.grading.functions import RewardInputs
from grpo_jax.grading.verifier import GradingConfig, load_grader

ROWS = [{"prompt": f"Say {letter * 3}.", "score": n / 10} for n, letter in enumerate("abcdefgh")]
SETTINGS = {
    "train": {"steps": 1, "prompts_per_step": 4},
    "algo.group_size": 4,
    "sampling.max_new_tokens": 4,
    "hardware.devices": 1,
    "hardware.dtype": "float32",
}


def test_partial_credit_reaches_the_records_and_the_statistics_unrounded(tiny_model, tmp_path, undrawn):
    settings = SETTINGS | {"study.probes": ["pass_at_k"], "pass_at_k.samples": 4}
    report = audit(
        tiny_model, ROWS[:4], ROWS[4:], grader=lambda completions, score: score, settings=settings, run_dir=tmp_path
    )
    assert [one["value"] for one in report["probes"]["pass_at_k"]["curves"]["base"]] == [0, 0, 0]
    assert report["accuracy"]["base"]["value"] == pytest.approx(0.55, abs=1e-12) and report["opg"]["grpo"]["value"] == 0
    lines = next(tmp_path.rglob("base/*/predictions.jsonl")).read_text().splitlines()
    assert sorted(json.loads(line)["correct"] for line in lines) == [0.4, 0.5, 0.6, 0.7]


def test_a_function_that_is_reward_and_grader_is_called_once_for_a_reply(tiny_model):
    steps = []

    def tests_pass(completions, score, trainer_state):
        steps.extend([trainer_state.max_steps] * len(completions))
        return score

    (metrics,) = Trainer(tiny_model, ROWS[:4], rewards=[tests_pass], grader=tests_pass, settings=SETTINGS).steps()
    assert steps == [1] * 16 and metrics["accuracy"] == pytest.approx(0.15) == metrics["reward"]


def test_in_workers_a_stuck_or_crashing_reply_is_wrong_and_leaves_no_process(tmp_path):
    def run(responses, problems):
        return [eval(text, {"os": os, "subprocess": subprocess, "sys": sys}) for text in responses]

    def grades(*texts):
        inputs = RewardInputs(texts=texts, problems=[Problem(id="p", question="?")] * len(texts))
        return [(one.correct, one.timed_out) for one in grader.grades(grader(inputs), inputs)]

    grader = load_grader(GradingConfig(workers=2, timeout=1), run)
    child = f"subprocess.run([sys.executable, '-c', 'import time; time.sleep(99)', {str(tmp_path)!r}])"
    assert grades(child, "os._exit(0)", "print('noise') or 0.5", "True") == [(0, 1), (0, 1), (0.5, 0), (1, 0)]
    assert not [one for one in psutil.process_iter(["cmdline"]) if str(tmp_path) in (one.info["cmdline"] or ())]
    with pytest.raises(InputError, match=r"The grader run raised ZeroDivisionError .* for problem p"):
        grades("1 / 0")


def test_rewards_in_workers_log_and_count_their_timeouts(tiny_model):
    def reward(completions, score, log_metric):
        log_metric("elsewhere", os.getpid() != parent)
        return [os._exit(1) if one == 0.3 else one - 1 for one in score]

    parent, changes = os.getpid(), {"grading.workers": 2, "algo.group_size": 2}
    (metrics,) = Trainer(tiny_model, ROWS[:4], rewards=reward, settings=SETTINGS | changes).steps()
    assert (metrics["logged/elsewhere"], metrics["grader_timeouts"]) == (1, 2)
    assert metrics["reward"] == pytest.approx((-1 - 0.9 - 0.8 - 1) / 4)
