"""Will it fit? python -m grpo_jax.fit +exp=oracle_math hardware=v5e-8"""

from grpo_jax.cli.command import run_command
from grpo_jax.studies.settings import Settings
from grpo_jax.studies.sizing import size_study

if __name__ == "__main__":
    run_command("fit", Settings, size_study)
