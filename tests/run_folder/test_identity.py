from dataclasses import dataclass, field

import pytest

from grpo_jax import InputError
from grpo_jax.runs.arm_dir import ArmDir
from grpo_jax.runs.identity import identifying


@dataclass(frozen=True, kw_only=True)
class LoraConfig:
    """As a later release might have it."""

    rank: int | None = None
    alpha: float | None = None
    scaled: bool = True
    targets: dict = field(default_factory=dict)


def test_a_new_field_counts_only_once_it_is_set():
    assert identifying("lora", LoraConfig(rank=4)) == {"rank": 4, "alpha": None}
    changed = identifying("lora", LoraConfig(scaled=False, targets={"q": 1}))
    assert changed.keys() == {"rank", "alpha", "scaled", "targets"}


@pytest.mark.parametrize(("stored", "wanted"), [(True, False), (False, True)])
def test_setting_or_unsetting_a_new_field_is_a_difference(stored, wanted, tmp_path):
    folder = ArmDir(tmp_path)
    folder.write_identity("model", {"lora": identifying("lora", LoraConfig(scaled=stored))})
    folder.require_identity({"lora": identifying("lora", LoraConfig(scaled=stored))})
    with pytest.raises(InputError, match=r"lora\.scaled was"):
        folder.require_identity({"lora": identifying("lora", LoraConfig(scaled=wanted))})
