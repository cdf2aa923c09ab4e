"""Damage to a checkpoint or a log is never taken for what was saved."""

import json
import shutil
from contextlib import closing

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_jax import InputError
from grpo_jax.models.decoder import Decoder
from grpo_jax.models.source import ModelFiles
from grpo_jax.runtime.sharding import make_mesh, spec
from grpo_jax.runtime.storage import in_units
from grpo_jax.study.presets import compose
from grpo_jax.training.checkpoints import CheckpointConfig, Checkpoints, TrainingProgress
from grpo_jax.training.checksums import checksums
from grpo_jax.training.early_stopping import StallCounters
from grpo_jax.training.logs import LogWriter
from tests import tiny

VALUES = np.arange(64, dtype=np.float32).reshape(8, 8)


def by_hand(values):
    total = 0
    for place, bits in enumerate(values.view(np.uint32).ravel().tolist(), start=1):
        bits = (bits + 0x9E3779B1 * place) % 2**32
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            bits = (bits ^ bits >> shift) * factor % 2**32
        total += bits ^ bits >> 16
    return total % 2**32


def test_a_checksum_follows_its_formula_on_any_mesh():
    mesh = make_mesh(jax.devices(), tensor=2)
    split = jax.device_put(VALUES, jax.NamedSharding(mesh, spec("mlp", "width")))
    assert checksums({"a": split}) == checksums({"a": VALUES}) == {"a": by_hand(VALUES)}


@given(st.integers(0, 63), st.integers(0, 31), st.integers(1, 63))
def test_one_bit_or_one_exchange_changes_it(place, bit, distance):
    flipped, exchanged, other = VALUES.copy(), VALUES.copy(), (place + distance) % 64
    flipped.view(np.uint32).flat[place] ^= np.uint32(1 << bit)
    exchanged.flat[[place, other]] = other, place
    assert by_hand(VALUES) not in (checksums({"a": flipped})["a"], checksums({"a": exchanged})["a"])


@pytest.mark.parametrize(
    ("files", "damage"),
    [
        ("weights/*/d/*", lambda content: content[: len(content) // 2]),
        ("moments/*/d/*", lambda content: content[:-4096] + bytes(range(256)) * 16),
        ("progress/metadata", lambda content: content.replace(b'"cursor": 8', b'"cursor": 9')),
    ],
)
def test_the_latest_whole_checkpoint_is_found(files, damage, tiny_model, tmp_path):
    state, abstract = tiny.learner(tiny_model).state, Decoder(ModelFiles(tiny_model).architecture)
    saved = [
        TrainingProgress(step=step, cursor=4 * step, micro_batch_tokens=128, tally=StallCounters()) for step in (1, 2)
    ]
    with closing(Checkpoints(tmp_path, CheckpointConfig(keep=2))) as checkpoints:
        for progress in saved:
            checkpoints.save(state, progress)
    file = max(tmp_path.glob(f"checkpoints/2/{files}"), key=lambda path: path.stat().st_size)
    file.write_bytes(damage(file.read_bytes()))
    found, progress = Checkpoints(tmp_path).latest_whole(abstract, tiny.hardware().mesh)
    assert progress == saved[0]
    tiny.assert_trees_close(found, state, 0)
    shutil.rmtree(tmp_path / "checkpoints/1")
    with pytest.raises(InputError, match=r"^The checkpoint \S+/2 is damaged: .{20,200}$"):
        Checkpoints(tmp_path).latest_whole(abstract, tiny.hardware().mesh)


@pytest.mark.parametrize("row", ['{"step": 2, "rew', "\0\0\0", "[2]", '{"reward": 1}', '{"step": "2"}'])
def test_a_damaged_row_is_named_unless_its_step_is_to_be_done_again(row, write, tmp_path):
    path = write("metrics.jsonl", f'{{"step": 1}}\n{row}\n{{"step": 3}}\n')
    with pytest.raises(InputError, match=r"metrics.jsonl, line 2, is damaged"):
        LogWriter(tmp_path, 3)
    LogWriter(tmp_path, 1).close()
    assert path.read_text() == '{"step": 1}\n'


def test_a_log_that_was_mended_in_an_editor_keeps_its_rows(write, tmp_path):
    path = write("metrics.jsonl", '\ufeff{"step": 1}\r\n\r\n{"step": 3}')
    LogWriter(tmp_path, 3).close()
    assert [json.loads(line)["step"] for line in path.read_text().splitlines()] == [1, 3]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("train.learning_rate", "inf"),
        ("train.epochs", float("inf")),
        ("train.epochs", 1e300),
        ("train.weight_decay", float("inf")),
        ("sft.learning_rate", float("inf")),
        ("reward.weights", [float("nan")]),
        ("evaluation.top_p", 5),
        ("evaluation.temperature", -1),
    ],
)
def test_a_number_out_of_range_is_refused_by_its_key(key, value):
    with pytest.raises(InputError, match=f"^{key} must be"):
        compose({key: value})


def test_sizes_are_given_in_units_that_suit_them():
    sizes = (1000, 1_600_000, 91 * 10**9, 2**52)
    assert list(map(in_units, sizes)) == ["1,000 bytes", "1.5 MiB", "84.8 GiB", "4,096 TiB"]
