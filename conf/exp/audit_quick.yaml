# @package _global_
# All four studies on a CPU: the quickstart's model and prompt, on the two levels of arithmetic that it can learn from.
defaults:
  - quickstart
  - override /study: audit

run_dir: runs/audit_quick
seeds: [0, 1]  # One would give figures, but few findings.
data:
  levels: [1, 2]
  train_size: 128  # A level and the core then have 64 problems: one pass in 8 steps.
  test_size: 120
distribution:
  clusters: 2
  bins: 3
counterfactual:
  pairs: 40
  levels: [1]
  sft_control: false
train:
  steps: 8
evaluation:
  curve_points: 2
checkpoint:
  keep_finished: false
