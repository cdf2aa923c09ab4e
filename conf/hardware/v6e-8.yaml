# For Qwen2.5-7B or smaller. With 7B, hardware.sampler_tensor=4 is possible too.
machine: v6e-8
tensor: 2
sampler_tensor: 2
