name: gsm8k_steps
