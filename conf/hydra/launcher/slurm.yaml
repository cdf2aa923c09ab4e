# One Slurm job for each seed of each arm. The command works out its GPUs, cores, memory and time, unless you set
# them: hydra.launcher.timeout_min=240, and so on. Add hydra.launcher.partition or account as your cluster asks.
defaults:
  - submitit_slurm

# How long before its time is up a job is told to save its checkpoint, and how often it is then requeued.
signal_delay_s: 300
max_num_timeout: 50
additional_parameters:
  requeue: true
