name: gsm8k
