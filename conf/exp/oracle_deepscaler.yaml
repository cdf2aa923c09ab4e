# @package _global_
defaults:
  - /protocol: paper
  - override /model: qwen2.5-3b
  - override /data: deepscaler

run_dir: runs/oracle_deepscaler
sampling:
  max_new_tokens: 2048
