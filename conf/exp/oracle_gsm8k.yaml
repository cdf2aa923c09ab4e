# @package _global_
defaults:
  - /protocol: paper
  - override /model: qwen2.5-3b
  - override /data: gsm8k

run_dir: runs/oracle_gsm8k
