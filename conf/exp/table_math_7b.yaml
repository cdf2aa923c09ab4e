# @package _global_
defaults:
  - table_math_3b
  - override /model: qwen2.5-7b

run_dir: runs/table_math_7b
