# @package _global_
defaults:
  - table_gsm8k_3b
  - override /model: qwen2.5-7b

run_dir: runs/table_gsm8k_7b
