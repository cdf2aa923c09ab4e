# @package _global_
defaults:
  - /protocol: paper
  - override /model: qwen2.5-3b
  - override /data: headqa

run_dir: runs/oracle_headqa
sft:
  targets: answers  # HeadQA has no worked solutions.
