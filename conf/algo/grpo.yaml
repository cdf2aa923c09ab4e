# Shao et al. 2024, DeepSeekMath.
name: grpo
advantage: standardised
aggregation: sequence_mean
kl_estimator: k3
kl_coef: 0.01
