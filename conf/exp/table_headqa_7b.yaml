# @package _global_
defaults:
  - table_headqa_3b
  - override /model: qwen2.5-7b

run_dir: runs/table_headqa_7b
