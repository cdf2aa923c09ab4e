# @package _global_
defaults:
  - paper_distribution_3b
  - override /model: qwen2.5-7b

run_dir: runs/paper_distribution_7b
