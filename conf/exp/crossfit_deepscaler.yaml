# @package _global_
defaults:
  - oracle_deepscaler
  - override /study: crossfit

run_dir: runs/crossfit_deepscaler
seeds: [0, 1, 2, 3, 4]
study:
  pool: both
checkpoint:
  keep_finished: false
