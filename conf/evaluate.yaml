defaults:
  - defaults
  - hydra_settings
  - model: null
  - data: arithmetic
  - algo: null
  - study: null
  - hardware: auto
  - _self_

run_dir: runs/evaluate

hydra:
  help:
    header: |-
      Score a model, or get the OPG or a stress test of models trained elsewhere.
        python -m grpo_jax.evaluate model.path=M data=files data.test=F run_dir=D
        python -m grpo_jax.evaluate model.path=BASE models.standard=[M1] models.oracle=[M2] data=gsm8k run_dir=D
        python -m grpo_jax.evaluate model.path=BASE study=counterfactual models.standard=[M1] run_dir=D
