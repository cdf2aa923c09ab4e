defaults:
  - defaults
  - hydra_settings
  - data: files
  - _self_

hydra:
  help:
    template: |
      Rebuild a run's report, report on prediction files, or gather runs into the paper's table.
        python -m grpo_jax.report run_dir=D
        python -m grpo_jax.report run_dir=D predictions.standard=[F1,F2] predictions.oracle=[F3,F4]
        python -m grpo_jax.report run_dir=D predictions.base=F predictions.standard=[F1] \
          predictions.oracle=[checkpoint-STEP.csv] data.train=FILE
        python -m grpo_jax.report run_dir=OUT runs=[D1,D2]

      $CONFIG
