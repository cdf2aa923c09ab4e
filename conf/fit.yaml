defaults:
  - defaults
  - hydra_settings
  - model: smollm2-135m
  - data: arithmetic
  - algo: grpo
  - study: opg
  - hardware: auto
  - _self_

hydra:
  help:
    header: |-
      Print the memory that a study needs on each chip of a machine that is not there. Only config.json is read.
        python -m grpo_jax.fit +exp=oracle_math hardware=v5e-8
        python -m grpo_jax.fit +exp=oracle_math model=qwen2.5-7b hardware=h100-8
