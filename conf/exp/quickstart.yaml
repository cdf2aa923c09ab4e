# @package _global_
# Two-digit sums and differences on a CPU, in minutes.
defaults:
  - override /model: smollm2-135m
  - override /data: arithmetic

run_dir: runs/quickstart
prompt:
  instruction: ""
  reply_start: The answer is
  answer_format: bare
sampling:
  max_new_tokens: 8
sft:
  targets: answers
train:
  steps: 25
  prompts_per_step: 8
  learning_rate: 2.0e-5
