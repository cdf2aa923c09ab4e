# @package _global_
# What the oracle_* presets share. The KL coefficient and the epochs are the paper's; the rest is our choice.
seeds: [0, 1, 2]
train:
  epochs: 5
  prompts_per_step: 32
  learning_rate: 1.0e-6
sft:
  learning_rate: 1.0e-5
sampling:
  max_new_tokens: 1024
evaluation:
  curve_points: 6
