# @package _global_
# The quickstart with three seeds, for GRPO and for SFT on bare answers.
defaults:
  - quickstart

run_dir: runs/arithmetic_study
seeds: [0, 1, 2]
study:
  algorithms: [grpo, sft]
evaluation:
  curve_points: 2
