"""Reward functions for the tests' runs."""

import os
import time
import zlib
from itertools import count
from pathlib import Path

_calls, _gated_calls = count(1), count(1)


def varying(responses, problems):
    if next(_calls) == int(os.environ.get("DIE_AT_CALL", 0)):
        # Checkpoints are written in the background, and the steps after one can outrun it.
        deadline = time.monotonic() + 60
        while not Path(os.environ["DIE_ONCE_SAVED"]).exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        os._exit(9)
    return [zlib.crc32(response.encode()) / 2**32 for response in responses]


def gated(responses, problems):
    """The same, but a job's third call notes its process in the folder GATE, and waits for as long as that exists."""
    gate = Path(os.environ.get("GATE", "/nowhere"))
    if next(_gated_calls) == 3 and gate.exists():
        (gate / str(os.getpid())).touch()
        while gate.exists():
            time.sleep(0.05)
    return [zlib.crc32(response.encode()) / 2**32 for response in responses]


def letters(responses, problems):
    return [sum(character.isascii() and character.isalpha() for character in response) for response in responses]


def flat(responses, problems):
    return [0.35] * len(responses)


def flat_for_sums(responses, problems):
    return [0 if "+" in p.question else r for r, p in zip(varying(responses, problems), problems, strict=True)]


def not_a_number(responses, problems):
    return [float("nan")] * len(responses)


def flat_for_even_answers(responses, problems):
    return [int(p.answer) % 2 * r for r, p in zip(varying(responses, problems), problems, strict=True)]


def trl_length(completions, nums, **kwargs):
    return [len(text) if pair[0] % 2 else None for text, pair in zip(completions, nums, strict=True)]


def parity_grader(responses, problems):
    """Right about half the time, by a column that the built-in grader knows nothing of."""
    return [(zlib.crc32(r.encode()) + p.columns["nums"][0]) % 2 == 0 for r, p in zip(responses, problems, strict=True)]


def by_hash(responses, problems):
    """Right about half the time, on any problem."""
    return [zlib.crc32((r + p.question).encode()) % 2 == 0 for r, p in zip(responses, problems, strict=True)]
