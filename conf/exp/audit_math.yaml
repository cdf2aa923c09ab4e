# @package _global_
defaults:
  - oracle_math
  - override /study: audit

run_dir: runs/audit_math
checkpoint:
  keep_finished: false  # Thirty 3B checkpoints would take 1.1 TB.
