# @package _global_
defaults:
  - oracle_math
  - override /study: difficulty

run_dir: runs/difficulty_math
evaluation:
  curve_points: 1
checkpoint:
  keep_finished: false  # Fifteen 3B checkpoints would take 0.6 TB.
