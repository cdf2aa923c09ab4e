import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from grpo_jax.data.problem import Problem
from grpo_jax.grading.grader import Grader

SEVEN = Problem(id="1", question="", answer="7")
NEEDS_ALGEBRA = r"\boxed{\sqrt{49}}"
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}


def children():
    return set(psutil.Process().children())


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_stuck_answers_time_out_in_a_thread_and_their_worker_is_replaced():
    responses = [r"\boxed{9^{9^{9^9}}}", NEEDS_ALGEBRA, r"\boxed{10000000!}", r"\boxed{7}"]
    with Grader(timeout=0.5, workers=1) as grader, ThreadPoolExecutor(1) as thread:
        grades = thread.submit(grader.grade, responses, [SEVEN] * 4).result(timeout=120)
    assert [result.correct for result in grades] == [False, True, False, True]
    assert [result.timed_out for result in grades] == [True, False, True, False]


def test_workers_start_only_for_algebra_and_end_with_the_grader():
    before = children()
    with Grader(workers=4) as grader:
        grader.grade([r"\boxed{7}", r"\boxed{8}", r"\boxed{47 + 38}", r"\boxed{no idea}", "7"], [SEVEN] * 5)
        assert children() <= before
        grader.grade([NEEDS_ALGEBRA], [SEVEN])
        assert len(children() - before) == 1
    assert children() <= before


def test_an_unguarded_script_runs_once_and_leaves_no_worker_when_killed(write):
    script = write(
        "script.py",
        "import sys\n"
        "from grpo_jax.data import splits\n"
        "from grpo_jax.grading.grader import grade\n"
        f"correct = grade([{NEEDS_ALGEBRA!r}], ['7'])[0].correct\n"
        "print(correct, sorted({'jax', 'sympy', 'datasets'} & set(sys.modules)), flush=True)\n"
        "input()\n",
    )
    with subprocess.Popen(
        [sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT
    ) as parent:
        assert parent.stdout.readline() == "True []\n"
        (worker,) = psutil.Process(parent.pid).children()
        parent.kill()
    deadline = time.monotonic() + 30
    while is_running(worker) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running(worker)
