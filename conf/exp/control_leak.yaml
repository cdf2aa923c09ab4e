# @package _global_
# The same problems as train and test: the run must be flagged as leaked, and the verdict must not be "gap".
defaults:
  - control_gap

run_dir: runs/control_leak
seeds: [0]
data:
  leak: 1.0
train:
  steps: 5
