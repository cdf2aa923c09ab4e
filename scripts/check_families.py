"""Compare each family, small and random, with transformers: gradients under tensor parallelism, and exports.

Run from the checkout, in an environment that also has torch, trl and peft:  python -m scripts.check_families
"""

import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import torch
from peft import PeftModel
from safetensors.numpy import load_file

from grpo_jax import load_policy
from grpo_jax.models.lora import LoraConfig, merge, new_adapters
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.tensors import text_name
from grpo_jax.models.weights import save_adapters, save_decoder
from grpo_jax.training.learner import Batch
from grpo_jax.training.losses import LossConfig
from grpo_jax.training.packing import TokenizedExample
from scripts.make_golden import load, log_probs
from tests import tiny
from tests.checkpoints import FAMILIES, random_ids, write_checkpoint

PROMPT, COMPLETION = random_ids(30), random_ids(40, seed=1)
TOLERANCE = 1e-4


def differences(model: Path, scratch: Path) -> dict[str, float]:
    source, theirs = ModelFiles(model), load(model)
    batch = Batch(examples=[TokenizedExample(PROMPT, COMPLETION)], weights=np.full(1, 1 / 40), advantages=np.ones(1))
    ours = tiny.learner(model, devices=2, tensor=2).gradient(batch, LossConfig(kl_coef=0.0), 1.0)
    logits = theirs(torch.tensor([PROMPT + COMPLETION])).logits[0, len(PROMPT) - 1 : -1]
    torch.nn.functional.cross_entropy(logits, torch.tensor(COMPLETION)).backward()
    expected = {text_name(name): weight.grad for name, weight in theirs.named_parameters()}
    save_decoder(ours.value, source, scratch / "gradient")
    gradients = load_file(scratch / "gradient" / "model.safetensors")

    random = np.random.default_rng(0)
    adapters = new_adapters(source.architecture, LoraConfig(rank=2, alpha=4), 0, tiny.hardware().mesh)
    adapters = jax.tree.map(lambda x: random.normal(0, 0.1, x.shape).astype(np.float32), adapters)
    save_decoder(merge(adapters, tiny.decoder(model)), source, scratch / "merged")
    save_adapters(adapters, source, scratch / "adapter")
    trained = load_policy(scratch / "merged").log_probs(PROMPT, COMPLETION)
    found = {
        "log-probs": ours.log_probs[0] - log_probs(theirs, PROMPT, COMPLETION),
        "gradients": np.concatenate([(x - expected[name].numpy()).ravel() for name, x in gradients.items()]),
        "export": trained - log_probs(load(scratch / "merged"), PROMPT, COMPLETION),
        "adapter": trained - log_probs(PeftModel.from_pretrained(theirs, scratch / "adapter"), PROMPT, COMPLETION),
    }
    return {name: float(np.abs(difference).max()) for name, difference in found.items()}


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 2)
    largest = []
    for name, config in FAMILIES.items():
        with tempfile.TemporaryDirectory() as folder:
            found = differences(write_checkpoint(Path(folder, "model"), config, tokenizer=False), Path(folder))
        print(f"{name:<20}", *(f"{check} {difference:.1e}" for check, difference in found.items()), sep="  ")
        largest += found.values()
    sys.exit(0 if np.max(largest) < TOLERANCE else 1)


if __name__ == "__main__":
    main()
