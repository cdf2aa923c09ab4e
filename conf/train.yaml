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
      Train and score a study's arms, then report. The same command resumes a run.
        python -m grpo_jax.train +exp=quickstart
        python -m grpo_jax.train +exp=audit_quick dry_run=true
        python -m grpo_jax.train model.path=M data=files data.train=F data.test=F run_dir=D
