# @package _global_
defaults:
  - oracle_math
  - override /study: distribution

run_dir: runs/distribution_math
evaluation:
  curve_points: 1
