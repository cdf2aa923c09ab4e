"""Compare our embeddings with those of sentence-transformers, on problems of every length.

Run from the checkout, in an environment that also has sentence-transformers:

    python -m scripts.check_embeddings PROBLEM_FILE...
    python -m scripts.check_embeddings --write-golden

The second form writes tests/golden/mpnet.json.
"""

import argparse
import json
import random
import sys
from pathlib import Path

import numpy as np
import sentence_transformers

from grpo_jax import load_problems
from grpo_jax.models.embedder import DEFAULT_MODEL
from grpo_jax.models.embedder.encoder import embed

GOLDEN = Path(__file__).parent.parent / "tests" / "golden" / "mpnet.json"
BANDS = {"up to 128": range(129), "129 to 384": range(129, 385), "over 384": range(385, sys.maxsize)}
PROBLEMS_A_BAND = 8
LEAST_COSINE = 0.9999


def ledger(days: int) -> str:
    return " ".join(f"On day {day} a ferry carries {day * 37 % 90} sheep." for day in range(days))


GOLDEN_TEXTS = [
    f"{ledger(50)} Which planet is the largest?",
    "Solve $\\frac{x}{3} + 2 = 7$ for $x$.",
    f"{ledger(15)} What is the boiling point of ethanol?",
    "",
    "Zoë's CAFÉ sells 三 pies <pad> at 5 € each </s> 🥧",
]


def write_golden(theirs: sentence_transformers.SentenceTransformer, model: str) -> None:
    vectors = theirs.encode(GOLDEN_TEXTS, batch_size=1).astype(float).round(7).tolist()
    values = {"model": model, "texts": GOLDEN_TEXTS, "vectors": vectors}
    made_with = f"sentence-transformers {sentence_transformers.__version__}"
    GOLDEN.write_text(json.dumps({"made_with": made_with, "values": values}) + "\n")


def agrees(theirs: sentence_transformers.SentenceTransformer, model: str, files: list[Path]) -> bool:
    questions = [problem.question for file in files for problem in load_problems(file)]
    random.Random(0).shuffle(questions)
    lengths = [len(ids) for ids in theirs.tokenizer(questions, verbose=False)["input_ids"]]
    cosines = []
    for name, band in BANDS.items():
        members = [question for question, length in zip(questions, lengths, strict=True) if length in band]
        if texts := members[:PROBLEMS_A_BAND]:
            ours = embed(texts, model).astype(float)
            expected = theirs.encode(texts, batch_size=1, normalize_embeddings=True).astype(float)
            cosine = (ours * expected).sum(axis=1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(expected, axis=1)
            cosines.append(cosine.min())
            print(
                f"{name} tokens: {len(texts)} of {len(members):,} problems, least cosine {cosine.min():.9f}, "
                f"largest difference {np.abs(ours - expected).max():.1e}"
            )
    return bool(np.min(cosines) >= LEAST_COSINE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--write-golden", action="store_true")
    arguments = parser.parse_args()
    if not arguments.files and not arguments.write_golden:
        parser.error("Give problem files, or --write-golden.")
    theirs = sentence_transformers.SentenceTransformer(arguments.model, device="cpu")
    if arguments.write_golden:
        write_golden(theirs, arguments.model)
    if arguments.files:
        sys.exit(0 if agrees(theirs, arguments.model, arguments.files) else 1)


if __name__ == "__main__":
    main()
