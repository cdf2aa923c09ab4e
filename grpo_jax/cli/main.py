"""The grpo-jax command: `grpo-jax train ...` is `python -m grpo_jax.train ...`."""

import runpy
import sys
from importlib.metadata import version

COMMANDS = {
    "train": "Train and score a study's arms, then report",
    "check": "Show what a run would read, with no weights",
    "evaluate": "Score models with no training",
    "status": "Show how far a run has come, and free its checkpoints",
    "report": "Rebuild a report, read prediction files, or make the paper's table",
    "export": "Write a trained arm for transformers or PEFT",
    "fit": "Say whether a study fits a machine that is not there",
}
USAGE = "\n".join(
    [
        "Usage: grpo-jax COMMAND [key=value ...]\n",
        *(f"  {name:10}{job}" for name, job in COMMANDS.items()),
        "\ngrpo-jax COMMAND --help lists its settings.",
    ]
)


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help", "--version"):
        print(f"grpo-jax {version('grpo-jax')}" if name == "--version" else USAGE)
        return
    if name not in COMMANDS:
        sys.exit(f"Error: there is no command {name!r}.\n{USAGE}")
    sys.argv[1:] = arguments
    runpy.run_module(f"grpo_jax.{name}", run_name="__main__", alter_sys=True)
