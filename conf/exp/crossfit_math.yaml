# @package _global_
defaults:
  - oracle_math
  - override /study: crossfit

run_dir: runs/crossfit_math
seeds: [0, 1, 2, 3, 4, 5]
study:
  pool: both
checkpoint:
  keep_finished: false
