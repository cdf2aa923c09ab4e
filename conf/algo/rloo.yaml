# Ahmadian et al. 2024, Back to Basics: REINFORCE with a leave-one-out baseline. The KL penalty is in the loss.
name: rloo
surrogate: reinforce
advantage: leave_one_out
aggregation: sequence_sum
kl_estimator: k2
