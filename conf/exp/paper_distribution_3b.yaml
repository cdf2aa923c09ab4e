# @package _global_
# The paper's distribution test: five bins of 80 problems, by distance in t-SNE coordinates.
defaults:
  - distribution_math

run_dir: runs/paper_distribution_3b
distribution:
  space: tsne
  bin_size: 80
