# Yu et al. 2025, DAPO: a higher upper clip, dynamic sampling, a token-level mean and overlong filtering.
name: dapo
clip_high: 0.28
resampling_rounds: 3
aggregation: token_mean
mask_cut_off: true
kl_coef: 0.0
minibatches: 2
