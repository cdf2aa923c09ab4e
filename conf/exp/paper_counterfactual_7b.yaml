# @package _global_
defaults:
  - paper_counterfactual_3b
  - override /model: qwen2.5-7b

run_dir: runs/paper_counterfactual_7b
