# @package _global_
# The paper's experiment at a size for a CPU with 24 GB: a model that reasons in steps, with LoRA, on real GSM8K.
# It takes hours. OLMo 2 was trained on GSM8K's train split, so its groups there are often all right.
defaults:
  - override /model: olmo2-1b
  - override /data: gsm8k

run_dir: runs/gsm8k_small
data:
  train_size: 64
  test_size: 64
lora:
  rank: 16
sampling:
  max_new_tokens: 400
algo:
  group_size: 4
train:
  prompts_per_step: 8
  learning_rate: 5.0e-5
hardware:
  dtype: bfloat16  # The weights are published in it, and a CPU's decoding waits for them.
  cache_gib: 6
