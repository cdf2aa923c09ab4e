defaults:
  - defaults
  - hydra_settings
  - _self_

hydra:
  help:
    template: |
      Show what is done, running and left, and where the disk went. It can delete finished arms' checkpoints.
        python -m grpo_jax.status run_dir=D
        python -m grpo_jax.status run_dir=D free=[grpo-oracle,grpo-standard/seed1]

      $CONFIG
