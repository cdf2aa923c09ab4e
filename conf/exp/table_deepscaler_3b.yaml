# @package _global_
defaults:
  - oracle_deepscaler
  - /protocol/table

run_dir: runs/table_deepscaler_3b
