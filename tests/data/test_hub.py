"""Data sets from a mock of the hub, and from save_to_disk folders."""

import datasets
import pytest

from grpo_jax import InputError, load_problems
from grpo_jax.data.splits import DataConfig, load_splits


def dataset(split):
    return datasets.Dataset.from_list([{"question": f"{split} {n}", "answer": f"Add.\n#### {n}"} for n in range(2)])


@pytest.fixture
def asked(monkeypatch):
    calls = []

    def load_dataset(name, config, *, split, **more):
        calls.append((name, config, split, *more.values()))
        if name == "lab/lost":
            raise FileNotFoundError("no such data set")
        return dataset(split) if split else datasets.DatasetDict(train=dataset("train"), dev=dataset("dev"))

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    return calls


@pytest.mark.parametrize(
    ("address", "call"),
    [
        ("hf:lab/sums", ("lab/sums", None, "test")),
        ("hf:lab/sums:dev", ("lab/sums", None, "dev")),
        ("hf:lab/sums-2.0:high-school:dev", ("lab/sums-2.0", "high-school", "dev")),
        ("hf:lab/sums@v1:main:dev", ("lab/sums", "main", "dev", "v1")),
        ("hf:lab/sums:train[:10%]", ("lab/sums", None, "train[:10%]")),
        ("hf:lab/sums:main:train[5:9]", ("lab/sums", "main", "train[5:9]")),
    ],
)
def test_an_address_gives_the_id_config_and_split(asked, address, call):
    splits = load_splits(DataConfig(name="files", test=address), None, with_train=False)
    assert asked == [call]
    assert [(one.question, one.answer) for one in splits.test] == [(f"{call[2]} 0", "0"), (f"{call[2]} 1", "1")]


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf:lab/lost:test", "Cannot load lab/lost.*no such data set"),
        ("hf:lab/sums", "splits train, dev. Name one, as in hf:lab/sums:dev"),
        ("hf://lab/sums", "not a hub address"),
        ("lab/sums", "write hf:lab/sums"),
    ],
)
def test_a_wrong_address_is_refused_with_its_cure(asked, address, message):
    with pytest.raises(InputError, match=message):
        load_problems(address)


def test_a_saved_folder_gives_each_split_its_own_rows(tmp_path):
    datasets.DatasetDict(train=dataset("train"), test=dataset("test")).save_to_disk(tmp_path)
    for keys in (
        {"name": "files", "train": str(tmp_path), "test": str(tmp_path)},
        {"name": "gsm8k", "path": str(tmp_path)},
    ):
        splits = load_splits(DataConfig(**keys), None)
        assert (splits.train[1].question, splits.test[1].question, splits.test[1].answer) == ("train 1", "test 1", "1")
    assert load_problems(tmp_path / "test")[0].question == "test 0"


def test_a_saved_folders_only_split_does_not_pass_for_another(tmp_path):
    datasets.DatasetDict(train=dataset("train")).save_to_disk(tmp_path)
    assert len(load_problems(tmp_path)) == 2
    with pytest.raises(InputError, match="splits train, and no test"):
        load_splits(DataConfig(name="files", test=str(tmp_path)), None, with_train=False)


def test_pictures_are_not_decoded_and_a_damaged_folder_is_named(tmp_path):
    pictures = dataset("a").add_column("figure", [{"bytes": b"?", "path": None}] * 2)
    pictures.cast_column("figure", datasets.Image()).save_to_disk(tmp_path)
    assert "figure" not in load_problems(tmp_path)[0].columns
    next(tmp_path.glob("*.arrow")).write_bytes(b"cut")
    with pytest.raises(InputError, match="not a whole data set"):
        load_problems(tmp_path)
