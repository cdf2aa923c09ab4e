"""Score models with no training: python -m grpo_jax.evaluate model.path=M data=files data.test=F run_dir=D"""

from grpo_jax.cli.command import run_command
from grpo_jax.study.runner import run_evaluation
from grpo_jax.study.settings import EvaluateSettings

if __name__ == "__main__":
    run_command("evaluate", EvaluateSettings, run_evaluation)
