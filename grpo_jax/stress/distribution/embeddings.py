"""Each problem's embedding, from the encoder or from the user's own arrays."""

import base64
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float

from grpo_jax.data.files import read_problems
from grpo_jax.data.hub import HUB_PREFIX
from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig, user_message
from grpo_jax.data.splits import IN_MEMORY
from grpo_jax.errors import InputError, require
from grpo_jax.stress.planning import PlanInputs, in_chunks

Vectors = Float[np.ndarray, "problems width"]
_ADVICE = "Write one array of numbers with numpy.save, with one row a problem, in the problems' order."


def encode_splits(encoder: str, inputs: PlanInputs) -> tuple[Vectors, Vectors]:
    """Embeds the train and the test split as unit vectors."""
    return _encode(inputs.train, "train", encoder, inputs), _encode(inputs.test, "test", encoder, inputs)


def read_own_embeddings(train_file: str, test_file: str, inputs: PlanInputs) -> tuple[Vectors, Vectors]:
    """Reads the user's embeddings of the train and the test split.

    An array has a row for each problem of a file. Rows are found by text, so no draw or filter can shift them.
    """
    data = inputs.data
    by_text: dict[str, np.ndarray] = {}
    listings, widths = [], []
    for split, name in (("train", train_file), ("test", test_file)):
        data_file = getattr(data, split)
        path = Path(name).expanduser()
        listing = (
            Path(data_file).expanduser()
            if data_file and data_file not in IN_MEMORY.values() and not data_file.startswith(HUB_PREFIX)
            else path.with_suffix(".jsonl")
        )
        require(
            listing.exists(),
            f"{path} needs {listing} beside it, to say which problem each row belongs to. Write the splits with "
            "study=opg splits_only=true, and save each one's embeddings beside it.",
        )
        table = read_problems(listing, name=str(listing), needs_answers=None, layout=data.layout(split), split=split)
        problems = [problem for _, problem in table.rows]
        vectors = read_embeddings(path, len(problems))
        by_text |= zip(map(_bare_text, problems), vectors, strict=True)
        listings.append(listing)
        widths.append(vectors.shape[1])
    require(
        widths[0] == widths[1],
        f"{train_file} has {widths[0]} columns and {test_file} has {widths[1]}. Embed both splits with one model.",
    )

    def look_up(problems: Sequence[Problem], listing: Path) -> Vectors:
        lacking = [problem.id for problem in problems if _bare_text(problem) not in by_text]
        require(
            not lacking,
            f"{len(lacking):,} problems of this run, such as {''.join(lacking[:1])}, are not in {listing} and so have "
            "no embedding. Use the data settings that wrote that file, or embed the splits again.",
        )
        return np.stack([by_text[_bare_text(problem)] for problem in problems])

    return look_up(inputs.train, listings[0]), look_up(inputs.test, listings[1])


def _encode(problems: Sequence[Problem], split: str, encoder: str, inputs: PlanInputs) -> Vectors:
    from grpo_jax.models.embedder.encoder import embed  # It loads JAX, which a report must do without.

    def encode(texts: Sequence[str]) -> list[str]:
        with inputs.progress.working(f"embedding {split} problems", len(texts)) as advance:
            vectors = embed(texts, encoder, advance)
        return [base64.b64encode(vector.astype("<f4").tobytes()).decode() for vector in vectors]

    parts = in_chunks([_text(problem) for problem in problems])
    rows = [row for texts in parts for row in inputs.cached("embeddings", [[encoder, texts]], partial(encode, texts))]
    return np.stack([np.frombuffer(base64.b64decode(row), "<f4") for row in rows])


def _text(problem: Problem) -> str:
    return user_message(problem, PromptConfig(instruction=""))


def _bare_text(problem: Problem) -> str:
    """Returns a problem's text without white space, which reading a file tidies."""
    return "".join(_text(problem).split())


def read_embeddings(path: str | Path, count: int) -> Float[np.ndarray, "count width"]:
    """Reads the rows of a .npy file, as float32 of unit length."""
    file = Path(path).expanduser()
    require(file.is_file(), f"The embeddings {path} are not a file. {_ADVICE}")
    try:
        # Mapped, so that a wrong shape is refused unread. It cannot unpickle.
        stored = np.lib.format.open_memmap(file, mode="r")
    except Exception as error:  # NumPy parses the header as Python, so a damaged one can raise anything.
        raise InputError(f"{path} is not a whole .npy file of numbers ({error}). {_ADVICE}") from None
    require(stored.dtype.kind in "fiu", f"{path} holds values of type {stored.dtype}, not real numbers. {_ADVICE}")
    require(
        stored.ndim == 2 and stored.shape[1] > 1,
        f"{path} has shape {stored.shape}, not (problems, width) with a width of 2 or more. {_ADVICE}",
    )
    require(len(stored) == count, f"{path} has {len(stored):,} rows for {count:,} problems. {_ADVICE}")

    vectors = np.array(stored, np.float64, order="C")
    largest = np.abs(vectors).max(axis=1, keepdims=True)
    for fault, faulty in (("holds NaN or infinity", ~np.isfinite(largest)), ("is all zeros", largest == 0)):
        if len(rows := np.flatnonzero(faulty)):
            raise InputError(
                f"{path}: row {rows[0]} (counting from 0) {fault}, so it has no direction. "
                f"Embed such rows again: {len(rows):,} of {count:,}."
            )
    vectors /= largest  # Or the squares of extreme values would leave the range of floats.
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
