# Liu et al. 2025, Understanding R1-Zero-Like Training: no division by a group's SD or a completion's length.
name: dr_grpo
advantage: centred
aggregation: constant
kl_coef: 0.0
