"""Score models with no training: python -m grpo_jax.evaluate model.path=M data=files data.test=F run_dir=D"""

from grpo_jax.cli.cluster import requeued_when_told
from grpo_jax.cli.command import run_command
from grpo_jax.cli.study import launch_study
from grpo_jax.study.settings import EvaluateSettings, with_stress_tests

if __name__ == "__main__":
    run_command("evaluate", EvaluateSettings, launch_study, extend=with_stress_tests, within=requeued_when_told)
