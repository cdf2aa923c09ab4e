# @package _global_
# The arms of one row of the paper's table, for GRPO and for SFT.
study:
  algorithms: [grpo, sft]
  fractions: [0.1, 0.2, 0.5]
checkpoint:
  keep_finished: false  # Thirty 7B checkpoints would take 2.7 TB.
