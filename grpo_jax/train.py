"""Train and score a study's arms, then report: python -m grpo_jax.train +exp=quickstart"""

from grpo_jax.cli.command import run_command
from grpo_jax.study.runner import run_study
from grpo_jax.study.settings import Settings

if __name__ == "__main__":
    run_command("train", Settings, run_study)
