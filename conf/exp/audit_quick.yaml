# @package _global_
# All four studies on a CPU: the quickstart's model and prompt, on five levels of arithmetic.
defaults:
  - quickstart
  - override /study: audit

run_dir: runs/audit_quick
data:
  levels: [1, 2, 3, 4, 5]
  train_size: 320  # A level and the core then have 64 problems: one pass in 8 steps.
  test_size: 150
counterfactual:
  pairs: 60
  levels: [1, 2]
sampling:
  max_new_tokens: 8  # A space, five digits, a full stop and the end.
train:
  steps: 8
evaluation:
  curve_points: 2
checkpoint:
  keep_finished: false
