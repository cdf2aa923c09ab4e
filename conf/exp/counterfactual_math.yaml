# @package _global_
defaults:
  - oracle_math
  - override /study: counterfactual

run_dir: runs/counterfactual_math
evaluation:
  curve_points: 1
