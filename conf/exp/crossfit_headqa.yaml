# @package _global_
defaults:
  - oracle_headqa
  - override /study: crossfit

run_dir: runs/crossfit_headqa
study:
  pool: both
checkpoint:
  keep_finished: false
