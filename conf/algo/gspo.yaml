# Zheng et al. 2025, Group Sequence Policy Optimization: one ratio for each completion, clipped tightly.
name: gspo
ratio_level: sequence
clip_low: 3.0e-4
clip_high: 4.0e-4
kl_coef: 0.0
minibatches: 2
