# @package _global_
defaults:
  - oracle_headqa
  - /protocol/table

run_dir: runs/table_headqa_3b
