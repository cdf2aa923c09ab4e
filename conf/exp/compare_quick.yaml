# @package _global_
# GRPO, Dr. GRPO, RLOO and SFT on the quickstart's sums. docs/comparing.md has the design and the result.
defaults:
  - quickstart
  - override /study: compare

run_dir: runs/compare_quick
seeds: [0, 1, 2]
data:
  test_size: 256
study:
  algorithms: [grpo, dr_grpo, rloo, sft]
  test_sets:
    subtraction: {name: arithmetic, levels: [2], test_size: 128}
evaluation:
  curve_points: 1
checkpoint:
  keep_finished: false
