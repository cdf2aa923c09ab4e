"""Write a benchmark of your own: counting letters, in three levels.

python examples/custom_benchmark.py letters
python -m grpo_jax.check data=files data.train=letters/train.jsonl data.test=letters/test.jsonl
"""

import json
import random
import sys
from pathlib import Path

from grpo_jax import load_problems

SIZES = {"train": 240, "test": 90}


def problem(level: int, generator: random.Random) -> dict[str, object]:
    word = "".join(generator.choices("abcde", k=3 + 3 * level))
    return {"question": f"How many times is the letter a in {word}?", "answer": word.count("a"), "level": level}


if __name__ == "__main__":
    folder, generator = Path(sys.argv[1]), random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    seen = set()
    for split, size in SIZES.items():
        rows: list[dict[str, object]] = []
        while len(rows) < size:
            row = problem(1 + len(rows) % 3, generator)
            if row["question"] not in seen:  # Or the test split would leak.
                seen.add(row["question"])
                rows.append(row)
        path = folder / f"{split}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        print(f"{path}: {len(load_problems(path))} problems")
