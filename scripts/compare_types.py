"""Train the quickstart in float32, then in bfloat16 on the very same rollouts, and compare what each has learnt.

    python -m scripts.compare_types SEED...

Two runs that sample for themselves soon draw different tokens, and end points apart by luck. With the rollouts shared,
what is left is the effect of the type. Each model is scored in its own type, by its chance of writing the right
number and a full stop, as a mean over 256 held-out sums.
"""

import sys
from collections import deque
from unittest.mock import patch

import numpy as np

from grpo_jax import Trainer
from grpo_jax.data.arithmetic import generate_arithmetic
from grpo_jax.grading.verifier import answer_text
from grpo_jax.sampling.rollouts import Rollout, RolloutGenerator
from grpo_jax.training.packing import TokenizedExample

TRAIN, TEST = generate_arithmetic(train_size=256, test_size=256, levels=[1], seed=0)


def chance_after_training(seed: int, dtype: str) -> float:
    trainer = Trainer(problems=TRAIN, settings={"exp": "quickstart", "seeds": [seed], "hardware.dtype": dtype})
    list(trainer.steps())
    inner = trainer._trainer
    generator, learner = inner.model.generator(inner._verifier), inner._learner
    answers = [generator.tokenizer.encode_text(answer_text(problem, generator.verifier.prompt)) for problem in TEST]
    examples = list(map(TokenizedExample, map(generator.encode, TEST), answers))
    return 100 * float(np.mean([np.exp(one.sum()) for one in learner.log_probs(learner.decoder, examples, 1.0)]))


def main() -> None:
    rollouts, sample = deque[list[list[Rollout]]](), RolloutGenerator.generate

    def record(*arguments: object, **named: object) -> list[list[Rollout]]:
        rollouts.append(sample(*arguments, **named))
        return rollouts[-1]

    for seed in map(int, sys.argv[1:]):
        with patch.object(RolloutGenerator, "generate", record):
            exact = chance_after_training(seed, "float32")
        with patch.object(RolloutGenerator, "generate", lambda *_, **__: rollouts.popleft()):
            rounded = chance_after_training(seed, "bfloat16")
        print(
            f"Seed {seed}: float32 {exact:.2f}%, bfloat16 {rounded:.2f}%, difference {rounded - exact:+.2f}", flush=True
        )


if __name__ == "__main__":
    main()
