# MiniMax 2025, MiniMax-M1: the importance weight is capped and held fixed, so that every token keeps its gradient.
name: cispo
surrogate: cispo
clip_high: 4.0
aggregation: token_mean
kl_coef: 0.0
minibatches: 2
