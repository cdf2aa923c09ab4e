# @package _global_
defaults:
  - oracle_gsm8k
  - /protocol/table

run_dir: runs/table_gsm8k_3b
