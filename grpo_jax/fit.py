"""Will it fit? python -m grpo_jax.fit +exp=oracle_math hardware=v5e-8"""

from grpo_jax.cli.command import run_command
from grpo_jax.cli.fit import FitSettings, report_fit
from grpo_jax.study.settings import with_stress_tests

if __name__ == "__main__":
    run_command("fit", FitSettings, report_fit, extend=with_stress_tests)
