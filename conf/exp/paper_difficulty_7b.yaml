# @package _global_
defaults:
  - paper_difficulty_3b
  - override /model: qwen2.5-7b

run_dir: runs/paper_difficulty_7b
