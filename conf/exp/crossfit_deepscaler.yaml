# @package _global_
defaults:
  - oracle_deepscaler
  - override /study: crossfit

run_dir: runs/crossfit_deepscaler
study:
  pool: both
checkpoint:
  keep_finished: false
