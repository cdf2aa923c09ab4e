# @package _global_
defaults:
  - /protocol: paper
  - override /model: qwen2.5-3b
  - override /data: math

run_dir: runs/oracle_math
