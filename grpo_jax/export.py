"""Write a trained arm as a folder that transformers loads: python -m grpo_jax.export run_dir=D arm=grpo-standard"""

from grpo_jax.cli.command import run_command
from grpo_jax.cli.export import ExportConfig, export_arm

if __name__ == "__main__":
    run_command("export", ExportConfig, export_arm)
