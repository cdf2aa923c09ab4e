# @package _global_
# What the oracle_* presets share. The KL coefficient and the epochs are the paper's; the rest is our choice.
# This design can show a gap. To rule one out it needs study.budget=steps and, at the paper's gains, mostly more
# problems than a test split has: dry_run=true says so, and the crossfit_* presets have them.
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
