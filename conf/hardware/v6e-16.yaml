# Four hosts of four chips. run_dir must be a bucket or a shared disk.
machine: v6e-16
hosts: 4
tensor: 2
sampler_tensor: 2
