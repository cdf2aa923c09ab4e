# @package _global_
defaults:
  - oracle_math
  - override /study: crossfit

run_dir: runs/crossfit_math
study:
  pool: both
checkpoint:
  keep_finished: false
