"""Resolves a model's name to a folder: a local one, or one revision in the Hugging Face hub's cache."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import RevisionNotFoundError
from huggingface_hub.utils import tqdm

from grpo_jax.errors import InputError, require


class _NoBar(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


def local_folder(name: str) -> Path | None:
    folder = Path(name).expanduser()
    return folder if folder.is_dir() else None


def fetch(name: str, patterns: Sequence[str], *, kind: str, revision: str | None = None, bar: bool = False) -> Path:
    """Returns a model's folder, after downloading the files that match `patterns` if it is on the hub.

    The hub's folders are named after their commits. Its bar shows for cached files too, so it is off by default.
    """
    if folder := local_folder(name):
        return folder
    is_path = Path(name).expanduser().exists() or name.startswith(("/", ".", "~"))
    require(not is_path, f"{kind} {name} is not a folder.")
    options: Any = {"allow_patterns": list(patterns), "tqdm_class": None if bar else _NoBar}
    try:
        return Path(huggingface_hub.snapshot_download(name, revision=revision, **options))
    except RevisionNotFoundError:
        raise InputError(
            f"The hub no longer has revision {revision} of {name}. If its cache here holds it, set HF_HUB_OFFLINE=1."
        ) from None
    except Exception as error:  # The client's errors for a refusal, no network and a bad name share no base class.
        reason = next(filter(None, str(error).splitlines()), type(error).__name__)
        raise InputError(
            f"{kind} {name} is not a folder, and the hub did not serve it ({reason}). "
            "Check the name and the network; for a gated model, run `hf auth login`."
        ) from error


def tensor_types(name: str, revision: str) -> dict[str, str]:
    """Reads each tensor's dtype from a hub model's file headers, with no download. Empty if the hub does not tell."""
    try:
        files = huggingface_hub.get_safetensors_metadata(name, revision=revision).files_metadata
    except Exception:  # As above.
        return {}
    return {tensor: about.dtype for file in files.values() for tensor, about in file.tensors.items()}
