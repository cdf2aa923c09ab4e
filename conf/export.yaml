defaults:
  - defaults
  - hydra_settings
  - _self_

hydra:
  help:
    template: |
      Write a trained arm as a folder that transformers loads.
        python -m grpo_jax.export run_dir=D arm=grpo-standard seed=0 out=FOLDER

      $CONFIG
