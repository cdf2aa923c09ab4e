# @package _global_
# Answers that can only be memorised: the verdict must be "gap".
defaults:
  - quickstart
  - override /data: memorisation

run_dir: runs/control_gap
seeds: [0, 1, 2]
prompt:
  reply_start: "The answer is:"
sampling:
  max_new_tokens: 4
  temperature: 1.3  # Keeps trying the other words, or GRPO settles on one place in the list.
algo:
  group_size: 10
train:
  steps: 15
  prompts_per_step: 12
  learning_rate: 1.0e-5
