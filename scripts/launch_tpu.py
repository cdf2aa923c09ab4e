"""Copy this checkout to every worker of a Cloud TPU VM, install it, and start a run in the background.

    python scripts/launch_tpu.py --zone ZONE [--dry-run] NAME +exp=oracle_math hardware=v6e-16 run_dir=gs://BUCKET/RUN

It needs gcloud and git, and nothing else on this machine. Each worker logs to ~/grpo_jax.log. After a preemption, make
the VM again and repeat the command: the run goes on from its last checkpoint.
"""

import argparse
import shlex
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ARCHIVE = "grpo_jax.tar.gz"
IDLE = "flock --nonblock ~/grpo_jax.lock"
# The images' own Python may be too old, so uv fetches one.
SET_UP = [
    f"{{ {IDLE} true || {{ echo 'A run is under way on this worker.' >&2; exit 1; }}; }}",
    "mkdir -p ~/grpo_jax",
    "cd ~/grpo_jax",
    "rm -rf grpo_jax conf",
    f"tar -xzf ~/{ARCHIVE}",
    "python3 -m pip install --quiet --upgrade --target ~/grpo_jax_tools uv",
    "~/grpo_jax_tools/bin/uv venv --quiet --allow-existing --python 3.11 .venv",
    "~/grpo_jax_tools/bin/uv pip install --quiet --python .venv -c constraints.txt -e '.[tpu,gcs]'",
]


def gcloud_commands(name: str, zone: str, project: str | None, archive: Path, settings: list[str]) -> list[list[str]]:
    tool = ["gcloud", "compute", "tpus", "tpu-vm"]
    flags = [f"--zone={zone}", "--worker=all", *([f"--project={project}"] if project else [])]
    train = shlex.join([".venv/bin/python", "-u", "-m", "grpo_jax.train", *settings])
    start = f"cd ~/grpo_jax && {{ nohup {IDLE} {train} >> ~/grpo_jax.log 2>&1 < /dev/null & }}"
    return [
        [*tool, "scp", str(archive), f"{name}:", *flags],
        [*tool, "ssh", name, *flags, f"--command={' && '.join(SET_UP)}"],
        [*tool, "ssh", name, *flags, f"--command={start}"],
    ]


def pack_checkout(archive: Path) -> None:
    """With uncommitted changes and new files, but nothing that git ignores."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, cwd=ROOT, check=True, capture_output=True, text=True).stdout.split("\0")
    with tarfile.open(archive, "w:gz") as tar:
        for name in names:
            if (ROOT / name).is_file():
                tar.add(ROOT / name, name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--zone", required=True)
    parser.add_argument("--project")
    parser.add_argument("--dry-run", action="store_true", help="print the gcloud commands and run none")
    parser.add_argument("name", help="of the TPU VM")
    parser.add_argument("settings", nargs="+", help="those of python -m grpo_jax.train")
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch) / ARCHIVE
        try:
            pack_checkout(archive)
            for command in gcloud_commands(
                arguments.name, arguments.zone, arguments.project, archive, arguments.settings
            ):
                print(shlex.join(command), flush=True)
                if not arguments.dry_run:
                    subprocess.run(command, check=True)
        except FileNotFoundError as error:
            sys.exit(f"Error: {error.filename} is not installed.")
        except subprocess.CalledProcessError as error:
            sys.exit(f"Error: {error.cmd[0]} ended with status {error.returncode}.")


if __name__ == "__main__":
    main()
