# @package _global_
defaults:
  - oracle_gsm8k
  - override /study: crossfit

run_dir: runs/crossfit_gsm8k
seeds: [0, 1, 2, 3]
study:
  pool: both
checkpoint:
  keep_finished: false
