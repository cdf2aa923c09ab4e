"""Rebuild a report from its records, with no accelerator: python -m grpo_jax.report run_dir=D"""

from grpo_jax.cli.command import run_command
from grpo_jax.cli.report import ReportCommandConfig, rebuild_report

if __name__ == "__main__":
    run_command("report", ReportCommandConfig, rebuild_report)
