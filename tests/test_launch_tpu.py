import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

SCRIPT = Path(__file__).parent.parent / "scripts" / "launch_tpu.py"
SETTINGS = ["+exp=oracle_math", "seeds=[0,1]", "prompt.system='$(touch hacked); \"so\"'"]
# From the synopses of gcloud compute tpus tpu-vm scp and ssh. --project is a gcloud-wide flag.
DOCUMENTED = {"scp": {"--zone", "--worker", "--project"}, "ssh": {"--zone", "--worker", "--project", "--command"}}


def dry_run():
    arguments = [sys.executable, SCRIPT, "--zone", "z", "--project", "p", "--dry-run", "pod", *SETTINGS]
    return list(map(shlex.split, subprocess.check_output(arguments, text=True).splitlines()))


def test_every_worker_is_reached_with_documented_flags():
    commands = dry_run()
    assert [command[4] for command in commands] == ["scp", "ssh", "ssh"]
    for command in commands:
        assert command[:4] == ["gcloud", "compute", "tpus", "tpu-vm"] and "--worker=all" in command
        assert {word.partition("=")[0] for word in command if word.startswith("--")} == DOCUMENTED[command[4]]


def test_the_workers_shell_passes_the_settings_on_as_typed(tmp_path):
    python = tmp_path / "grpo_jax" / ".venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\n")
    python.chmod(0o755)
    start, log = dry_run()[2][-1].removeprefix("--command="), tmp_path / "grpo_jax.log"
    subprocess.run(["bash", "-c", start], env=os.environ | {"HOME": str(tmp_path)}, check=True)
    for _ in range(300):
        if log.exists() and log.read_text().endswith("\n"):
            break
        time.sleep(0.1)
    assert json.loads(log.read_text()) == ["-u", "-m", "grpo_jax.train", *SETTINGS]
