# @package _global_
# Does GRPO gain from having seen a problem, as SFT does? docs/real_study.md has the design and the result.
defaults:
  - quickstart
  - override /data: gsm8k_steps
  - override /study: crossfit

run_dir: runs/steps_study
seeds: [0, 1, 2, 3, 4]
data:
  test_size: 1024
study:
  algorithms: [grpo, sft]
  controls: [random_reward]
sampling:
  max_new_tokens: 7  # A space, four digits, a full stop and the end.
algo:
  group_size: 4
  kl_coef: 0.0
train:
  steps: null
  epochs: 2
  prompts_per_step: 32
  learning_rate: 1.0e-5
evaluation:
  curve_points: 2
checkpoint:
  keep_finished: false
