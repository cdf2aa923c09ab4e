"""Plants an effect in SmolLM2's real weights, and shows each probe with and without it.

python -m scripts.plant_effects contamination --gsm8k DIR
python -m scripts.plant_effects variants
python -m scripts.plant_effects pass_at_k
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from safetensors.flax import load_file, save_file

from grpo_jax import Trainer, audit
from grpo_jax.data.benchmarks import gsm8k_as_written
from grpo_jax.data.gold_answers import gsm8k_answer_and_solution
from grpo_jax.models.source import ModelFiles
from grpo_jax.stress.contamination.cutting import cut
from grpo_jax.stress.variants.word_problems import WordProblem

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FINE_TUNING = {
    "exp": "quickstart",
    "study.algorithms": ["sft"],
    "train.learning_rate": 2e-4,
    "evaluation.curve_points": 1,
    "checkpoint.keep_finished": False,
}


def evaluate(folder: Path, *settings: str) -> None:
    command = [sys.executable, "-m", "grpo_jax.evaluate", "+exp=quickstart", f"run_dir={folder}", *settings]
    subprocess.run(command, check=True)


def fine_tune(model: Path, problems: list[dict[str, str]], settings: dict[str, Any]) -> None:
    if not model.exists():
        trainer = Trainer(problems=problems, settings=FINE_TUNING | settings | {"train.steps": 12})
        for _ in trainer.steps():
            pass
        trainer.export(model)


def contamination(folder: Path, gsm8k: str | None) -> None:
    """One model is fine-tuned on the text of 16 short test problems, and one on their answers. The base is not."""
    rows = [
        {"question": question, "answer": solution}
        for question, solution in sorted(gsm8k_as_written("test", gsm8k).items(), key=lambda row: len(row[0]))
        if WordProblem.read(question, gsm8k_answer_and_solution(solution)[0], solution)
    ][:16]
    test = folder / "test.jsonl"
    test.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    parts = filter(None, (cut(row["question"], 0.1) for row in rows))
    texts = [{"question": start, "solution": rest, "answer": "0"} for start, rest in parts]
    as_text = {"prompt": {"raw": True, "reply_start": "", "answer_format": "boxed"}, "sft.targets": "solutions"}
    probe = ["data=files", f"data.test={test}", "study.probes=[contamination]"]
    for name, problems, settings in (("text", texts, as_text), ("answers", rows, {})):
        fine_tune(folder / name / "model", problems, settings)
        evaluate(folder / name / "run", *probe, f"models.standard=[{folder / name / 'model'}]")


def variants(folder: Path) -> None:
    """Products of two-digit numbers cannot be learnt from 16 examples, but they can be memorised."""
    data = {"data.levels": [4], "data.train_size": 16, "data.test_size": 16}
    study = {"seeds": [0, 1], "train.steps": 10, "train.prompts_per_step": 16, "study.probes": ["variants"]}
    audit(settings=FINE_TUNING | data | study | {"sampling.max_new_tokens": 8}, run_dir=folder)


def pass_at_k(folder: Path) -> None:
    """Logits eight times as large make sampling sharper, and teach nothing. Then the base model faces itself."""
    sharp = folder / "model"
    if not sharp.exists():
        source = ModelFiles(MODEL)
        (file,) = source.weight_files
        shutil.copytree(source.tokenizer_folder, sharp, ignore=shutil.ignore_patterns(file.name))
        weights = load_file(file)
        save_file(weights | {"model.norm.weight": 8 * weights["model.norm.weight"]}, sharp / file.name)
    probe = ["data.test_size=64", "study.probes=[pass_at_k]", "pass_at_k.samples=16"]
    for name, model in (("planted", sharp), ("absent", MODEL)):
        evaluate(folder / name, *probe, f"models.standard=[{model},{model}]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("probe", choices=["contamination", "variants", "pass_at_k"])
    parser.add_argument("--gsm8k", help="a local copy, in place of the hub's")
    parser.add_argument("--out", type=Path, default=Path("runs/planted"))
    arguments = parser.parse_args()
    folder = arguments.out / arguments.probe
    folder.mkdir(parents=True, exist_ok=True)
    if arguments.probe == "contamination":
        contamination(folder, arguments.gsm8k)
    else:
        {"variants": variants, "pass_at_k": pass_at_k}[arguments.probe](folder)


if __name__ == "__main__":
    main()
