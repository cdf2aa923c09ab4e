# @package _global_
# The paper's counterfactual test: MATH's own problems under a changed rule. It needs judge.url and judge.model.
defaults:
  - counterfactual_math

run_dir: runs/paper_counterfactual_3b
counterfactual:
  rewrite: true
