"""Write tests/golden/ from transformers and TRL, so that the tests need no torch.

Run from the checkout, in an environment that has torch and trl:  python -m scripts.make_golden
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
import trl
from datasets import Dataset

from tests.checkpoints import CONFIGS, FAMILIES, ROPES, random_ids, write_checkpoint

GOLDEN = Path(__file__).resolve().parent.parent / "tests" / "golden"
LONG_POSITIONS = [256, 257, 258, 2048, 2049, 4095]
# Our settings, and TRL's for the same loss.
LOSSES = {
    "grpo": ({}, {"loss_type": "grpo"}),
    "grpo-k3-ratio": ({"kl_estimator": "k3_ratio"}, {"loss_type": "grpo", "use_bias_correction_kl": True}),
    "dr_grpo": ({"aggregation": "constant"}, {"loss_type": "dr_grpo"}),
    "dapo": ({"aggregation": "token_mean", "clip_high": 0.28}, {"loss_type": "dapo", "epsilon_high": 0.28}),
    "gspo": ({"ratio_level": "sequence"}, {"loss_type": "grpo", "importance_sampling_level": "sequence"}),
}
KEPT_GRADIENTS = ("model.layers.0.self_attn.k_proj.bias", "model.layers.0.input_layernorm.weight", "model.norm.weight")


def load(folder: str | Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@torch.no_grad()
def log_probs(model: Any, prompt: list[int], completion: list[int], temperature: float = 1.0) -> list[float]:
    logits = model(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1] / temperature
    return logits.log_softmax(-1)[range(len(completion)), completion].tolist()


@torch.no_grad()
def greedy(model: Any, prompt: list[int], count: int, vocabulary: int | None = None) -> list[int]:
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(model(torch.tensor([ids])).logits[0, -1, :vocabulary].argmax()))
    return ids[len(prompt) :]


def model_values(folder: Path) -> dict[str, Any]:
    model, ids = load(folder), random_ids(4097)
    long = log_probs(model, ids[:1], ids[1:])
    return {
        "log_probs": log_probs(model, ids[:9], ids[9:30]),
        "greedy": greedy(model, ids[:9], 12),
        "from_position": {position: long[position] for position in LONG_POSITIONS},
    }


def family_values(folder: Path) -> dict[str, Any]:
    """Prompts and replies are both longer than the window. The last sequence is past LongRoPE's original context."""
    model, ids = load(folder), random_ids(150)
    return {
        "log_probs": np.round(log_probs(model, ids[:30], ids[30:70]), 6).tolist(),
        "greedy": [greedy(model, ids[:length], 40) for length in (5, 70)],
        "long_log_probs": np.round(log_probs(model, ids[:140], ids[140:]), 6).tolist(),
    }


def rope_values(folder: Path) -> dict[str, Any]:
    rope = load(folder).model.rotary_emb
    return {"frequencies": rope.inv_freq.tolist(), "gain": rope.attention_scaling}


def loss_values(folder: Path) -> dict[str, Any]:
    """Two groups of three, with old log-probs far enough off for the clip to bite on both sides."""
    model, random = load(folder), np.random.RandomState(1)
    prompts = [random_ids(length, seed=length) for length in (5, 8) for _ in range(3)]
    completions = [random_ids(length, seed=20 + n) for n, length in enumerate((6, 1, 4, 3, 6, 2))]
    now = [np.array(log_probs(model, *example, temperature=0.7)) for example in zip(prompts, completions, strict=True)]
    batch = {
        "prompts": prompts,
        "completions": completions,
        "advantages": [1.2, -0.9, -0.3, 0.5, -1.1, 0.6],
        "old": [(values + random.normal(0, 0.35, len(values))).tolist() for values in now],
        "reference": [(values + random.normal(0, 0.5, len(values))).tolist() for values in now],
    }

    def padded(rows: list[list[Any]], side: str = "right") -> torch.Tensor:
        return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_side=side)

    inputs = {
        "prompt_ids": padded(prompts, "left"),
        "prompt_mask": padded([[1] * len(row) for row in prompts], "left"),
        "completion_ids": padded(completions),
        "completion_mask": padded([[1] * len(row) for row in completions]),
        "advantages": torch.tensor(batch["advantages"]),
        "old_per_token_logps": padded(batch["old"]),
        "ref_per_token_logps": padded(batch["reference"]),
        "num_items_in_batch": torch.tensor(sum(map(len, completions))),
    }
    cases = {}
    for name, (ours, theirs) in LOSSES.items():
        shared = {"beta": 0.1, "temperature": 0.7, "max_completion_length": 6, "use_bias_correction_kl": False}
        sizes = {"num_generations": 3, "per_device_train_batch_size": 6}
        config = trl.GRPOConfig(str(folder / "trl"), bf16=False, use_cpu=True, **sizes, **shared | theirs)
        trainer = trl.GRPOTrainer(
            str(folder), reward_funcs=lambda **_: [], args=config, train_dataset=Dataset.from_dict({"prompt": ["x"]})
        )
        trainer.current_gradient_accumulation_steps = 1
        loss = trainer.compute_loss(trainer.model.train(), inputs)
        loss.backward()
        gradients = {name: weight.grad for name, weight in trainer.model.named_parameters()}
        cases[name] = {
            "settings": {"kl_coef": 0.1, **ours},
            "loss": loss.item(),
            "gradient_norms": {name: gradient.norm().item() for name, gradient in gradients.items()},
            "gradients": {name: gradients[name].tolist() for name in KEPT_GRADIENTS},
        }
    return {"temperature": 0.7, "max_length": 6, "batch": batch, "cases": cases}


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folders = {key: write_checkpoint(Path(name, key), config, tokenizer=False) for key, config in CONFIGS.items()}
        models = {key: model_values(folder) for key, folder in folders.items()}
        families = {
            key: family_values(write_checkpoint(Path(name, key), config, tokenizer=False))
            for key, config in FAMILIES.items()
        }
        ropes = {
            key: rope_values(write_checkpoint(Path(name, key), CONFIGS["qwen2-tied"] | change, tokenizer=False))
            for key, change in ROPES.items()
        }
        losses = loss_values(
            write_checkpoint(Path(name, "for-trl"), CONFIGS["qwen2-tied"] | {"architectures": ["Qwen2ForCausalLM"]})
        )
    smol, prompt = load("HuggingFaceTB/SmolLM2-135M-Instruct"), [1, 4093, 198, 1780, 314, 216, 34, 1232, 216, 35, 47]
    reply = greedy(smol, prompt, 12)
    completion = reply + random_ids(20, below=49152)
    real = {
        "prompt": prompt,
        "greedy": reply,
        "completion": completion,
        "log_probs": log_probs(smol, prompt, completion),
    }
    for file, library, values in (
        ("models", transformers, models),
        ("families", transformers, families),
        ("ropes", transformers, ropes),
        ("smollm2", transformers, real),
        ("trl", trl, losses),
    ):
        made_with = f"{library.__name__} {library.__version__}"
        (GOLDEN / f"{file}.json").write_text(json.dumps({"made_with": made_with, "values": values}) + "\n")


if __name__ == "__main__":
    main()
