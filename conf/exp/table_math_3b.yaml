# @package _global_
defaults:
  - oracle_math
  - /protocol/table

run_dir: runs/table_math_3b
