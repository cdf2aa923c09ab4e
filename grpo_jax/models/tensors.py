"""Opens a checkpoint's safetensors files, and reads from them what its config does not say."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from jax.numpy import bfloat16
from safetensors import SafetensorError, safe_open

from grpo_jax.errors import InputError, require

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
# Where a multimodal checkpoint keeps its language model, in either spelling, and what it keeps beside it.
_LANGUAGE_MODEL = re.compile(r"^(?:language_model\.model|model\.language_model)\.")
_VISION = re.compile(r"(?:model\.)?(?:vision_tower|multi_modal_projector)\.")
_PLAIN_TYPES = ("F64", "F32", "F16", "BF16")

# Lazy slices, by name.
Tensors = dict[str, Any]


@contextmanager
def open_tensors(files: Sequence[Path]) -> Iterator[Tensors]:
    """Opens the decoder's tensors lazily. As in transformers, a value head or any other addition is skipped."""
    with ExitStack() as stack:
        tensors: Tensors = {}
        for path in files:
            try:
                file = stack.enter_context(safe_open(path, framework="numpy"))
            except SafetensorError as error:
                raise InputError(f"{path} is damaged or incomplete ({error}). Download it again.") from None
            tensors |= {text_name(name): file.get_slice(name) for name in file.offset_keys() if _is_of_decoder(name)}
        yield tensors


def types_of(tensors: Tensors) -> dict[str, str]:
    return {name: tensor.get_dtype() for name, tensor in tensors.items()}


def require_unquantised(types: Mapping[str, str], model: str) -> None:
    for name, kind in types.items():
        require(
            kind in _PLAIN_TYPES or not _is_of_decoder(name),
            f"Quantised weights are not supported, and {model} holds {name} as {kind}. Use the unquantised model.",
        )


def has_own_head(tensors: Tensors) -> bool:
    """Whether the LM head differs from the embedding. Many tied models are saved with a copy of it as their head."""
    return HEAD in tensors and EMBEDDING in tensors and not np.array_equal(tensors[HEAD][:], tensors[EMBEDDING][:])


def any_finer_than_bfloat16(tensors: Tensors) -> bool:
    wider = (one[:] for name, one in tensors.items() if name.endswith(".weight") and one.get_dtype() in ("F32", "F16"))
    return any((tensor.astype(bfloat16).astype(tensor.dtype) != tensor).any() for tensor in wider)


def text_name(name: str) -> str:
    """Translates a tensor's name in a multimodal checkpoint to its name in a text-only one."""
    return _LANGUAGE_MODEL.sub("model.", name).removeprefix("language_model.")


def is_of_vision(name: str) -> bool:
    return bool(_VISION.match(name))


def _is_of_decoder(name: str) -> bool:
    return text_name(name).startswith(("model.", "lm_head.")) and not is_of_vision(name)
