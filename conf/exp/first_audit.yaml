# @package _global_
# One cross-fitted split of the quickstart's sums. Each half is small and is gone through five times, so a gap shows.
defaults:
  - quickstart
  - override /study: crossfit

run_dir: runs/first_audit
data:
  test_size: 128
algo:
  group_size: 4
  kl_coef: 0.0
train:
  steps: 20
  prompts_per_step: 16
evaluation:
  curve_points: 2
checkpoint:
  keep_finished: false
