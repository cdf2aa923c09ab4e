# @package _global_
# All that a command writes goes to run_dir, so Hydra's own output folder and logs are off.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  run:
    dir: .
  output_subdir: null
  help:
    footer: "Change a setting with key=value. docs/configuration.md explains each."
