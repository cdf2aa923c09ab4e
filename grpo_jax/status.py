"""Show how far a run has come, and free its checkpoints: python -m grpo_jax.status run_dir=D"""

from grpo_jax.cli.command import run_command
from grpo_jax.cli.status import StatusConfig, show_status

if __name__ == "__main__":
    run_command("status", StatusConfig, show_status)
