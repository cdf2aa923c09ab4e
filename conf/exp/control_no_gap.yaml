# @package _global_
# A rule that either split teaches, and exceptions that GRPO never finds: the verdict must be "no gap".
defaults:
  - quickstart
  - override /data: rule

run_dir: runs/control_no_gap
seeds: [0, 1, 2]
prompt:
  reply_start: "The answer is:"
sampling:
  max_new_tokens: 4
algo:
  group_size: 4
  kl_coef: 0.0
train:
  steps: 18
  prompts_per_step: 32
  learning_rate: 1.0e-5
checkpoint:
  keep_finished: false
