# @package _global_
# Two-digit sums on a CPU, in minutes. The reply is begun for the model, so that six tokens are enough.
defaults:
  - override /model: smollm2-135m
  - override /data: arithmetic

run_dir: runs/quickstart
prompt:
  instruction: ""
  reply_start: The answer is
  answer_format: bare
sampling:
  max_new_tokens: 6
sft:
  targets: answers
train:
  steps: 12
  prompts_per_step: 8
  learning_rate: 1.5e-5
evaluation:
  curve_points: 3
