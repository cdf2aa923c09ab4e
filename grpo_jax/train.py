"""Train and score a study's arms, then report: python -m grpo_jax.train +exp=quickstart"""

from grpo_jax.cli.cluster import requeued_when_told
from grpo_jax.cli.command import run_command
from grpo_jax.cli.study import launch_study
from grpo_jax.study.settings import Settings, with_stress_tests

if __name__ == "__main__":
    run_command("train", Settings, launch_study, extend=with_stress_tests, within=requeued_when_told)
