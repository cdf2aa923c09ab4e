# @package _global_
defaults:
  - table_deepscaler_3b
  - override /model: qwen2.5-7b

run_dir: runs/table_deepscaler_7b
