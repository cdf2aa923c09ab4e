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
      Show what a run would read: problems, a rendered prompt, lengths, levels, repeats and ungradable answers.
      It takes the settings of train, loads no weights and writes nothing.
        python -m grpo_jax.check data=files data.train=F data.test=F
        python -m grpo_jax.check +exp=oracle_math
