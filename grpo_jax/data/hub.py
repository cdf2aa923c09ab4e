"""Reads the rows of a Hugging Face data set, from the hub or from a folder that save_to_disk wrote."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from grpo_jax.data.tables import MAX_ROWS, Row
from grpo_jax.errors import InputError, require

HUB_PREFIX = "hf:"

_ADDRESS = re.compile(
    r"hf:(?P<id>[\w.-]+(?:/[\w.-]+)?)(?:@(?P<revision>[^:]+))?(?:(?::(?P<config>[^:\[]+))?:(?P<split>\w[^/]*))?"
)
_MEDIA = re.compile(r"\b(?:Image|Audio|Video|Pdf)\(")


def addressed_rows(address: str, split: str | None) -> Iterable[Row]:
    """Returns the rows at an hf: address, or those of `split` where the address names no split."""
    found = _ADDRESS.fullmatch(address)
    if not found:
        raise InputError(f"{address} is not a hub address. Write hf:OWNER/NAME:SPLIT or hf:OWNER/NAME:CONFIG:SPLIT.")
    hint = f"Check the network and the address, which is hf:{found['id']}:SPLIT or hf:{found['id']}:CONFIG:SPLIT."
    return hub_rows(found["id"], found["config"], found["split"] or split, hint=hint, revision=found["revision"])


def hub_rows(
    hub_id: str, config: str | None, split: str | None, *, hint: str, revision: str | None = None
) -> Iterable[Row]:
    import datasets

    try:
        loaded = datasets.load_dataset(hub_id, config, split=split, **({"revision": revision} if revision else {}))
    except Exception as error:  # datasets, the hub client and its HTTP library share no base class.
        raise InputError(
            f"Cannot load {hub_id} from the Hugging Face hub ({type(error).__name__}: {error!s:.400}). {hint}"
        ) from error
    return _rows(loaded, hub_id, split, f"hf:{hub_id}:{f'{config}:' if config else ''}")


def is_saved_dataset(path: Path) -> bool:
    return (path / "dataset_dict.json").is_file() or (path / "state.json").is_file()


def saved_rows(path: Path, split: str | None) -> Iterable[Row]:
    """Returns the rows of a saved data set, or those of `split` where the folder holds several."""
    import datasets

    try:
        loaded = datasets.load_from_disk(str(path.resolve()))
    except Exception as error:  # Those of datasets, JSON and Arrow share no base class.
        raise InputError(f"{path} is not a whole data set ({error!s:.200}). Save it again.") from error
    return _rows(loaded, str(path), split, f"{path}/")


def _rows(loaded: Any, name: str, split: str | None, before_split: str) -> Iterable[Row]:
    if isinstance(loaded, dict):
        # A lone split is not taken for the one that was asked for, or train and test could be the same in silence.
        split = next(iter(loaded)) if split is None and len(loaded) == 1 else split
        require(
            split in loaded,
            f"{name} has the splits {', '.join(loaded)}{f', and no {split}' if split else ''}. "
            f"Name one, as in {before_split}{next(reversed(loaded), 'SPLIT')}.",
        )
        loaded = loaded[split]
    require(len(loaded) <= MAX_ROWS, f"{name} has more than {MAX_ROWS:,} rows. Use a part of it.")
    # Decoding pictures and sound would need more libraries.
    media = [column for column, feature in loaded.features.items() if _MEDIA.search(repr(feature))]
    return loaded.remove_columns(media).with_format(None)
