"""A loaded model for use from Python."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from grpo_jax.data.prompts import checked_chat
from grpo_jax.errors import InputError, require
from grpo_jax.models.decoder import Decoder, cast
from grpo_jax.models.log_probs import SoftmaxSettings, token_log_probs
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.stream import Ids, Stream, build_stream
from grpo_jax.models.tokenizer import Tokenizer, has_tokenizer
from grpo_jax.models.weights import load_decoder
from grpo_jax.runtime.hardware import HardwareConfig, find_hardware
from grpo_jax.runtime.sizes import stream_size
from grpo_jax.sampling.queue import Completion, Request
from grpo_jax.sampling.rollouts import reply_text
from grpo_jax.sampling.sampler import Sampler
from grpo_jax.sampling.tokens import SamplingParams

Prompt = Ids | str | Sequence[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class TextCompletion(Completion):
    """A completion with its `text`, which has no stop token, and is None for a model with no tokenizer."""

    text: str | None


class Policy:
    """A model to sample from and score with.

    It comes from `load_policy`, or from a Trainer, whose weights it follows as they change.
    """

    def __init__(self, weights: Callable[[], Decoder], sampler: Sampler, tokenizer: Tokenizer | None) -> None:
        self._weights, self._sampler, self._tokenizer = weights, sampler, tokenizer

    def log_probs(self, prompt_ids: Ids, completion_ids: Ids) -> Float[np.ndarray, " completion"]:
        """The log-prob of each completion token, over the model's full vocabulary."""
        ids = self._checked(prompt_ids, completion_ids)
        decoder = self._weights().for_length(len(ids))
        context = decoder.architecture.context
        require(len(ids) <= context, f"{len(ids)} tokens do not fit the model's context of {context}.")
        stream, _ = build_stream([ids], stream_size(len(ids)))
        log_probs = _next_token_log_probs(decoder, stream, self._sampler.hardware.dtype)
        return np.asarray(log_probs)[len(prompt_ids) - 1 : len(ids) - 1]

    def generate(
        self,
        prompts: Sequence[Prompt],
        *,
        max_new_tokens: int,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        samples: int = 1,
        seed: int = 0,
        stop: Sequence[str] = (),
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[list[TextCompletion]]:
        """Samples `samples` completions for each prompt. Temperature 0 is greedy.

        A prompt is token ids, a list of messages, or text, which is put to the model as one message from the user.
        Text and messages go through the model's chat template, and none of the `prompt.*` settings apply.
        A completion ends with the first of the `stop` strings that it writes.

        Returns:
            A list for each prompt. A completion has `text`, `token_ids`, `log_probs` and `finish_reason`.
        """
        require(not isinstance(prompts, str), "generate takes a list of prompts. Put the text in one.")
        require(samples >= 1, f"samples must be at least 1, not {samples}.")
        require(seed >= 0, f"seed must be 0 or more, not {seed}.")
        require(not isinstance(stop, str), "stop is a list of strings. Put the text in one.")
        decoding = SamplingParams(
            max_new_tokens=max_new_tokens, temperature=temperature, top_k=top_k, top_p=top_p, stop=tuple(stop)
        )
        requests = [
            Request(prompt=self._encoded(prompt, chat_template_kwargs or {}), rng_seed=(seed, index))
            for index, prompt in enumerate(prompts)
        ]
        tokenizer = self._tokenizer
        longest = max((len(request.prompt) for request in requests), default=0) + max_new_tokens
        groups = self._sampler.generate(self._weights().for_length(longest), requests, decoding, samples)
        return [
            [
                TextCompletion(**vars(one), text=reply_text(one.token_ids, tokenizer, stop) if tokenizer else None)
                for one in group
            ]
            for group in groups
        ]

    def _encoded(self, prompt: Any, template_kwargs: Mapping[str, Any]) -> list[int]:
        require(not isinstance(prompt, Mapping), "generate takes a list of prompts. Put the list of messages in one.")
        chat = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if not (isinstance(chat, Sequence) and chat and all(isinstance(message, Mapping) for message in chat)):
            return self._checked(prompt)
        if self._tokenizer is None:
            raise InputError("This model has no tokenizer files, so its prompts must be token ids.")
        self._tokenizer.require_template_reads(template_kwargs)
        return self._tokenizer.encode_prompt(checked_chat(chat), template_kwargs=template_kwargs)

    def _checked(self, prompt: Ids, completion: Ids = ()) -> list[int]:
        require(np.ndim(prompt) == 1 and len(prompt), "A prompt must be a list of one or more token ids.")
        ids, size = [int(token) for token in (*prompt, *completion)], self._weights().architecture.vocab_size
        require(min(ids) >= 0 and max(ids) < size, f"Token ids must lie between 0 and {size - 1}.")
        return ids


def load_policy(path: str | Path, dtype: str = "float32") -> Policy:
    """Loads a model from a hub id or a folder, to compute in "float32" or "bfloat16".

    It may be a model of any supported family, or a PEFT adapter for one.
    """
    require(dtype in ("float32", "bfloat16"), f'dtype must be "float32" or "bfloat16", not {dtype!r}.')
    checked_dtype: Any = dtype
    source, hardware = ModelFiles(path), find_hardware(HardwareConfig(dtype=checked_dtype))
    tokenizer = Tokenizer(source) if has_tokenizer(source) else None
    vocabulary = tokenizer.size if tokenizer else source.architecture.vocab_size
    sampler = Sampler(hardware=hardware, vocabulary=vocabulary, stop_ids=(tokenizer or source).stop_ids)
    sampler = replace(sampler, to_text=tokenizer.decode_all) if tokenizer else sampler
    decoder = load_decoder(source, hardware.mesh, dtype)
    return Policy(lambda: decoder, sampler, tokenizer)


@partial(jax.jit, static_argnames="dtype")
def _next_token_log_probs(weights: Decoder, stream: Stream, dtype: str) -> jax.Array:
    decoder = cast(weights, dtype)
    hidden = decoder(stream)
    softmax = SoftmaxSettings(temperature=1.0, vocabulary=len(decoder.head), dtype=decoder.head.dtype.name)
    return token_log_probs(hidden, decoder.head, jnp.arange(len(hidden)), jnp.roll(stream.ids, -1), softmax)
