# For Qwen2.5-3B, whose 2 KV heads allow a tensor axis of 2.
machine: v5e-8
tensor: 2
sampler_tensor: 2
