"""Write tests/golden/trl_tools.json: TRL's tokens, masks, loss and gradient on tests/tool_tasks.py.

Run from the checkout, with torch, trl and jmespath:  python -m scripts.make_golden_tools QWEN2.5_TOKENIZER_FOLDER
"""

import json
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any
from unittest.mock import patch

import transformers
import trl
from datasets import Dataset
from huggingface_hub import snapshot_download

from scripts.make_golden import GOLDEN
from tests.tool_tasks import MAX_NEW_TOKENS, TASKS, write_model

KEPT_GRADIENTS = ("model.layers.0.input_layernorm.weight", "model.norm.weight")


def step_values(tokenizer_folder: Path, task: str, scratch: Path) -> dict[str, Any]:
    arguments, reward, row, replies = TASKS[task]
    folder = write_model(scratch, tokenizer_folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_folder)
    # TRL 1.20 does not know SmolLM3's template, which asks for the same calls as Qwen's.
    tokenizer.response_template = trl.chat_template_utils.qwen3_template
    tokenizer.chat_template = tokenizer.chat_template.replace('strftime_now("%d %B %Y")', '"26 July 2024"')
    config = trl.GRPOConfig(
        str(scratch / "trl"),
        bf16=False,
        use_cpu=True,
        num_generations=len(replies),
        per_device_train_batch_size=len(replies),
        max_completion_length=MAX_NEW_TOKENS,
    )
    with patch("trl.trainer.grpo_trainer.supports_tool_calling", return_value=True):
        trainer = trl.GRPOTrainer(
            str(folder), reward, config, Dataset.from_list([row]), processing_class=tokenizer, **arguments
        )
    turns = iter(range(99))

    def fixed_replies(*_: Any, **__: Any) -> tuple[list[list[int]], None, None]:
        turn = next(turns)
        texts = [own[turn] + tokenizer.eos_token for own in replies if turn < len(own)]
        return tokenizer(texts, add_special_tokens=False)["input_ids"], None, None

    trainer._generate_single_turn, trainer.current_gradient_accumulation_steps = fixed_replies, 1
    trainer.model.train()
    inputs = trainer._generate_and_score_completions([row] * len(replies))
    loss = trainer.compute_loss(trainer.model, inputs)
    loss.backward()
    gradients = {name: weight.grad for name, weight in trainer.model.named_parameters()}
    kept = inputs["completion_mask"].bool()
    return {
        "prompt_checksum": zlib.crc32(str(inputs["prompt_ids"][0].tolist()).encode()),
        "completions": [ids[own].tolist() for ids, own in zip(inputs["completion_ids"], kept, strict=True)],
        "masks": [mask[own].tolist() for mask, own in zip(inputs["tool_mask"], kept, strict=True)],
        "loss": loss.item(),
        "gradient_norms": {name: gradient.norm().item() for name, gradient in gradients.items()},
        "gradients": {name: gradients[name].tolist() for name in KEPT_GRADIENTS},
    }


def main() -> None:
    smol = snapshot_download("HuggingFaceTB/SmolLM3-3B", allow_patterns=["tokenizer*", "chat_template*", "special*"])
    values = {}
    for name, folder in (("qwen2.5", sys.argv[1]), ("smollm3", smol)):
        for task in TASKS:
            with tempfile.TemporaryDirectory() as scratch:
                values[f"{name} {task}"] = step_values(Path(folder), task, Path(scratch))
    (GOLDEN / "trl_tools.json").write_text(json.dumps({"made_with": f"trl {trl.__version__}", "values": values}) + "\n")


if __name__ == "__main__":
    main()
