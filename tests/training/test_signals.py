"""Signals amid a user's function that hangs, in a process of its own and with no model."""

import signal
import subprocess
import sys
import time

import pytest

SCRIPT = """
import asyncio, hashlib, multiprocessing, os, re, signal, sys, time
from concurrent.futures import ThreadPoolExecutor

from grpo_jax.data.problem import Problem
from grpo_jax.errors import Preempted
from grpo_jax.grading.functions import RewardInputs, UserFunction
from grpo_jax.runtime import preemption

def sleeping(responses, problems):
    time.sleep(100)

async def waiting(responses, problems):
    await asyncio.sleep(100)

def backtracking(responses, problems):
    re.match("(a+)+b", "a" * 99)

def native(responses, problems):
    hashlib.pbkdf2_hmac("sha1", b"", b"", 2**31 - 1)

def making_up(responses, problems):
    try:
        time.sleep(100)
    except:
        return [0]

def retrying(responses, problems):
    while True:
        making_up(responses, problems)

def leaving_a_thread(responses, problems):
    ThreadPoolExecutor().submit(time.sleep, 100).result()

def forking(responses, problems):
    for _ in range(3):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(100,))
        child.start()
        time.sleep(0.1)
        child.terminate()
        child.join()
    time.sleep(0.5)
    print("whole", child.exitcode)
    return [0]

def leave(error):
    print("left", type(error).__name__, flush=True)
    os._exit(143)

signal.signal(signal.SIGINT, signal.default_int_handler)
preemption.GRACE_SECONDS = float(sys.argv[2])
reward = UserFunction(globals()[sys.argv[1]], role="reward", key="")
with preemption.owning_signals(leave), preemption.deferred(rescue=lambda: print("rescued")):
    try:
        print("hanging", flush=True)
        reward.start(RewardInputs(texts=[""], problems=[Problem(id="", question="")]))()
    except Preempted:
        print("stopped", flush=True)
        sys.exit(143)
"""


def output_after(function, *signals, grace=0.3, status=143):
    arguments = [sys.executable, "-c", SCRIPT, function, str(grace)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "hanging\n"
            for number in signals:
                time.sleep(0.2)
                process.send_signal(number)
            assert process.wait(30) == status
            return process.stdout.read().split()
        finally:
            process.kill()


@pytest.mark.parametrize("function", ["sleeping", "waiting", "backtracking", "making_up"])
def test_sigterm_breaks_off_a_function(function):
    assert output_after(function, signal.SIGTERM, grace=60) == ["stopped"]


def test_the_exit_does_not_wait_for_a_thread_that_it_left():
    assert output_after("leaving_a_thread", signal.SIGTERM) == ["stopped"]


@pytest.mark.parametrize("function", ["native", "retrying"])
def test_one_that_does_not_give_way_is_left_behind(function):
    assert output_after(function, signal.SIGTERM) == ["rescued", "left", "Preempted"]


def test_a_signal_to_a_forked_worker_is_not_the_runs():
    assert output_after("forking", status=0) == ["whole", "-15"]


def test_a_second_ctrl_c_leaves_at_once():
    assert output_after("native", signal.SIGINT, signal.SIGINT, grace=60) == ["left", "KeyboardInterrupt"]
