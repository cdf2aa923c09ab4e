"""The fields by which a stored run knows its problems, its model and its settings."""

from dataclasses import MISSING, Field, asdict, fields, replace
from typing import Any

from grpo_jax.data.problem import Problem

_DECODING = "max_new_tokens temperature top_k top_p"
# Format 1 hashed exactly these. Never add to them: stored runs would no longer be recognised.
ALWAYS = {
    "Problem": "id question answer choices solution level",
    "Architecture": "vocab_size width mlp_width layers heads kv_heads head_dim context norm_eps rope_theta "
    "rope_scaling qkv_bias output_bias mlp_bias tied_head qk_norm",
    "PromptConfig": "system instruction reply_start answer_format",
    "Decoding": _DECODING,
    "SamplingConfig": f"{_DECODING} max_prompt_tokens",
    "TrainConfig": "steps epochs prompts_per_step learning_rate schedule warmup_updates weight_decay max_grad_norm",
    "LoraConfig": "rank alpha",
    "AlgoConfig": "ratio_level surrogate clip_low clip_high kl_coef kl_estimator name group_size advantage aggregation "
    "minibatches passes mask_cut_off resampling_rounds",
    "SFTConfig": "targets teacher samples learning_rate",
}


def identifying(value: Any) -> dict[str, Any]:
    """A later field counts only where it is not at its default, so that default must do what was done without it."""
    if isinstance(value, Problem):
        # A chat of one message is asked as its text is. Columns matter only to the user's own functions.
        value = replace(value, columns={}, messages=value.messages if len(value.messages) > 1 else ())
    always, values = ALWAYS[type(value).__name__].split(), asdict(value)
    return {
        field.name: values[field.name]
        for field in fields(value)
        if field.name in always or getattr(value, field.name) != _default(field)
    }


def _default(field: Field) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()
