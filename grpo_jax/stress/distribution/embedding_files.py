"""A user's own embeddings."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from grpo_jax.errors import InputError, require

_ADVICE = "Write one array of numbers with numpy.save, with one row a problem, in the problems' order."


def read_embeddings(path: str | Path, count: int) -> Float[np.ndarray, "count width"]:
    """The rows of a .npy file, as float32 of unit length."""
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
