from dataclasses import dataclass, field

import pytest

from grpo_jax import InputError
from grpo_jax.runs.fields import identifying
from grpo_jax.runs.identity import FILE, require_same
from grpo_jax.runtime.storage import write_json


@dataclass(frozen=True, kw_only=True)
class LoraConfig:
    """As a later release might have it."""

    rank: int | None = None
    alpha: float | None = None
    scaled: bool = True
    targets: dict = field(default_factory=dict)


def test_a_new_field_counts_only_once_it_is_set():
    assert identifying(LoraConfig(rank=4)) == {"rank": 4, "alpha": None}
    assert identifying(LoraConfig(scaled=False, targets={"q": 1})).keys() == {"rank", "alpha", "scaled", "targets"}


@pytest.mark.parametrize(("stored", "wanted"), [(True, False), (False, True)])
def test_setting_or_unsetting_a_new_field_is_a_difference(stored, wanted, tmp_path):
    write_json(tmp_path / FILE, {"format_version": 1, "identity": {"lora": identifying(LoraConfig(scaled=stored))}})
    require_same(tmp_path, {"lora": identifying(LoraConfig(scaled=stored))})
    with pytest.raises(InputError, match=r"lora\.scaled was"):
        require_same(tmp_path, {"lora": identifying(LoraConfig(scaled=wanted))})
