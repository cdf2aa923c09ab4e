"""Show what a run would read, with no weights: python -m grpo_jax.check data=files data.train=F data.test=F"""

from grpo_jax.cli.check import preview_data
from grpo_jax.cli.command import run_command
from grpo_jax.study.settings import Settings, with_stress_tests

if __name__ == "__main__":
    run_command("check", Settings, preview_data, extend=with_stress_tests)
