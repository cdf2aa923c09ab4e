"""Compare our log-probs and greedy tokens with transformers', in float32, on any model or export.

Run from the checkout, in an environment that also has torch and trl:

    python -m scripts.check_parity MODEL
    python -m scripts.check_parity NEW_FOLDER --random-like FOLDER...

The second form first writes random weights for the config.json and tokenizer files that those folders hold.
"""

import argparse
import gc
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoTokenizer

from grpo_jax import load_policy
from scripts.make_golden import load, log_probs
from tests.checkpoints import write_checkpoint

QUESTION = "A shelf holds 14 red books and 9 blue ones. Half of the red books are lent out. How many books are left?"
REPLY = "Half of 14 is 7, so 7 red books remain. With the 9 blue ones, that makes \\boxed{16}. " * 4
TOLERANCE = 1e-3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--random-like", type=Path, nargs="+")
    arguments = parser.parse_args()
    if arguments.random_like:
        folder = Path(arguments.model)
        folder.mkdir(parents=True)
        for file in (file for source in arguments.random_like for file in source.iterdir()):
            shutil.copyfile(file, folder / file.name)
        write_checkpoint(folder, json.loads((folder / "config.json").read_text()), tokenizer=False)

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": QUESTION}], add_generation_prompt=True)[
        "input_ids"
    ]
    completion = tokenizer.encode(REPLY, add_special_tokens=False)
    # One model at a time, so that a 3B one fits in 24 GB.
    ours = load_policy(arguments.model)
    found = ours.log_probs(prompt, completion)
    tokens = ours.generate([prompt], max_new_tokens=12, temperature=0.0)[0][0].token_ids
    del ours
    gc.collect()
    theirs = load(arguments.model).requires_grad_(False)
    difference = np.abs(found - log_probs(theirs, prompt, completion)).max()
    logits = theirs(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1, : len(tokenizer)]
    same = tokens == logits.argmax(-1).tolist()
    print(f"{len(completion)} log-probs differ by at most {difference:.1e}. {len(tokens)} greedy ids equal: {same}")
    sys.exit(0 if same and difference < TOLERANCE else 1)


if __name__ == "__main__":
    main()
