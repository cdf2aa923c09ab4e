"""Sampling alone, with llama.cpp's server on loopback. Options: slots, dtype (of its weights), flash_attention."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from gguf_file import write_gguf
from workload import count_tokens, read_workload, settle_options, write_result

work = read_workload()
settings = settle_options(work, work.platform, slots=min(64, work.sequences), dtype=work.dtype, flash_attention=False)
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    port = probe.getsockname()[1]


def ask(path: str, body: dict[str, Any] | None = None) -> Any:
    request = Request(f"http://127.0.0.1:{port}/{path}", body and json.dumps(body).encode())
    with build_opener(ProxyHandler({})).open(request) as reply:
        return json.load(reply)


def completion_lengths(prompt: list[int], seed: int, new_tokens: int) -> list[int]:
    """One request a group, so that the server computes its prompt once."""
    sampling = {"samplers": ["temperature"], "temperature": 1.0, "seed": seed}
    replies = ask("completion", {"prompt": prompt, "n_predict": new_tokens, "n_cmpl": work.samples, **sampling})
    return [reply["tokens_predicted"] for reply in replies]


def wait_for(server: subprocess.Popen) -> None:
    while server.poll() is None:
        with suppress(OSError):
            ask("health")
            return
        time.sleep(0.2)
    sys.exit(f"llama-server ended with status {server.returncode}.")


with tempfile.TemporaryDirectory() as scratch:
    model = write_gguf(Path(work.model), Path(scratch) / "model.gguf", settings["dtype"], work.stop_ids[0])
    flags = {
        "--model": model,
        "--host": "127.0.0.1",
        "--port": port,
        "--parallel": settings["slots"],
        "--ctx-size": settings["slots"] * (work.longest_prompt + work.max_new_tokens + 1),
        "--threads": os.cpu_count(),
        "--threads-http": len(work.prompt_ids) + 1,
        "--flash-attn": "on" if settings["flash_attention"] else "off",
        "--gpu-layers": 0 if work.platform == "cpu" else 999,
        "--cache-ram": 0,
        "--verbosity": 1,
    }
    command = ["llama-server", "--offline", "--no-webui", *(str(word) for pair in flags.items() for word in pair)]
    with subprocess.Popen(command) as server, ThreadPoolExecutor(len(work.prompt_ids)) as pool:
        try:
            wait_for(server)
            completion_lengths(work.prompt_ids[0][-2:], 0, 2)
            steps = []
            for step in range(work.steps):
                started, seeds = time.perf_counter(), range(step * work.sequences, 2**31, work.samples)
                groups = pool.map(
                    lambda *asked: completion_lengths(*asked, work.max_new_tokens), work.prompt_ids, seeds
                )
                tokens = count_tokens([length for group in groups for length in group])
                seconds = time.perf_counter() - started
                steps.append({"step_seconds": seconds, "sample_seconds": seconds} | tokens)
        finally:
            server.terminate()
write_result(steps, settings, None)
