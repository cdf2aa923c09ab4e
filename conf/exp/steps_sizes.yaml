# @package _global_
# The real study's GRPO with fewer problems. docs/real_study.md has the design. Run it for each data.test_size there.
defaults:
  - steps_study

run_dir: runs/steps_sizes_${data.test_size}
data:
  test_size: 128
study:
  algorithms: [grpo]
  controls: []
evaluation:
  curve_points: 1
hardware:
  dtype: bfloat16
