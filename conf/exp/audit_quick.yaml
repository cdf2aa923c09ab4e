# @package _global_
# All four studies on a CPU, with the quickstart's model and prompt. On harder levels it has too few right samples.
defaults:
  - quickstart
  - override /study: audit

run_dir: runs/audit_quick
seeds: [0, 1, 2]  # Fewer would give figures, but few findings.
data:
  levels: [0, 1]
  train_size: 128
  test_size: 128
distribution:
  clusters: 2
  bins: 3
counterfactual:
  pairs: 64
  families: [operator]  # In the others, the model fails under the ordinary rule too.
  levels: [1]
  sft_control: false
sampling:
  temperature: 0.7  # At 1, most groups hold no right answer.
algo:
  group_size: 4
  kl_coef: 0.0  # Saves the reference model's pass.
train:
  steps: 8
  prompts_per_step: 16  # The oracle then meets every test problem.
evaluation:
  curve_points: 2
checkpoint:
  keep_finished: false
