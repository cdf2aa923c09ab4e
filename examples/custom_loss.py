"""A loss that learns from wrong answers only half as much as from right ones. From the checkout, against GRPO:

python -m grpo_jax.train +exp=quickstart study=compare 'seeds=[0,1,2]' run_dir=runs/custom_loss \\
    'study.methods={grpo:{},gentle:{algo.loss:"examples.custom_loss:gentle"}}'
"""

import jax.numpy as jnp


def gentle(t):
    ratio = jnp.exp(t.log_probs - t.old_log_probs)
    return -ratio * jnp.where(t.advantages > 0, t.advantages, t.advantages / 2)
