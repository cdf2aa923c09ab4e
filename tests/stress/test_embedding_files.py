import pickle

import numpy as np
import pytest

from grpo_jax.errors import InputError
from grpo_jax.stress.distribution.embeddings import read_embeddings

ROWS = np.array([[3, 4], [0, -2], [5, 12]])


@pytest.mark.parametrize(
    "saved", [ROWS, ROWS.astype(np.float16), ROWS.astype(">f4"), np.asfortranarray(ROWS), ROWS * 1e200, ROWS * 1e-200]
)
def test_rows_come_back_in_order_at_unit_length(saved, tmp_path):
    np.save(tmp_path / "e.npy", saved)
    vectors = read_embeddings(str(tmp_path / "e.npy"), 3)
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, [[0.6, 0.8], [0, -1], [5 / 13, 12 / 13]], atol=1e-7)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (ROWS[:2], "2 rows for 3 problems"),
        (ROWS[:0], "0 rows for 3 problems"),
        (ROWS[:, 0], r"shape \(3,\)"),
        (ROWS[:, None], r"shape \(3, 1, 2\)"),
        (ROWS * [[1], [np.nan], [1]], "row 1 .* NaN"),
        (ROWS * [[1], [1], [np.inf]], "row 2 .* infinity"),
        (ROWS * [[0], [1], [0]], "row 0 .* zeros.* 2 of 3"),
        (ROWS.astype(str), "not real numbers"),
        (ROWS.astype(object), "Python objects"),
    ],
)
def test_a_wrong_array_is_refused_with_its_cause(saved, message, tmp_path):
    np.save(tmp_path / "e.npy", saved)
    with pytest.raises(InputError, match=message):
        read_embeddings(str(tmp_path / "e.npy"), 3)


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "e.npz", ROWS)
    np.save(tmp_path / "e.npy", ROWS)
    whole = (tmp_path / "e.npy").read_bytes()
    for content in (b"", b"3,4\n0,-2\n5,12\n", pickle.dumps(ROWS), (tmp_path / "e.npz").read_bytes(), whole[:-8]):
        (tmp_path / "e.npy").write_bytes(content)
        with pytest.raises(InputError, match=r"not a whole \.npy file"):
            read_embeddings(str(tmp_path / "e.npy"), 3)
    with pytest.raises(InputError, match="not a file"):
        read_embeddings(str(tmp_path / "absent.npy"), 3)
