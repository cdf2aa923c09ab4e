# @package _global_
# The paper's difficulty test: an LLM gives the levels. It needs judge.url and judge.model.
defaults:
  - difficulty_math

run_dir: runs/paper_difficulty_3b
difficulty:
  source: judge
