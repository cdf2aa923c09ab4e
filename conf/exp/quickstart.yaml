# @package _global_
# Small sums and differences on a CPU, in minutes. The reply is begun for the model, so that six tokens are enough.
defaults:
  - override /model: smollm2-135m
  - override /data: arithmetic_easy

run_dir: runs/quickstart
prompt:
  instruction: Answer with a number only.
  reply_start: The answer is
  answer_format: bare
sampling:
  max_new_tokens: 6
sft:
  targets: answers
train:
  steps: 20
  prompts_per_step: 8
  learning_rate: 2.0e-5
evaluation:
  curve_points: 2
