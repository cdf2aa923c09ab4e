"""The manual's commands, in its order and in one folder, with a tiny model and tiny data in place of the real ones."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.checkpoints import CONFIGS, random_tensors, write_checkpoint

ROOT = Path(__file__).parents[2]
NAV = re.findall(r"\S+\.md$", (ROOT / "mkdocs.yml").read_text(), re.M)
PAGES = [ROOT / "README.md", *(ROOT / "docs" / name for name in NAV)]
SMALL = [
    "train.steps=1",
    "train.prompts_per_step=4",
    "algo.group_size=4",
    "sampling.max_new_tokens=4",
    "evaluation.curve_points=1",
    "prompt.instruction=''",
    "counterfactual.pairs=2",
    "distribution.bins=2",
    "distribution.clusters=2",
    "hardware.dtype=float32",
    "hardware.devices=1",
]


def blocks(language):
    fenced = [block for page in PAGES for block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)]
    return [text for tag, text in fenced if tag == language]


def commands():
    lines = "".join(blocks("")).replace("\\\n", " ").splitlines()
    found = [re.search(r"(?:^|bin/)(?:python -m grpo_jax\.|grpo-jax )(.*)", line) for line in lines]
    return [list(words) for words in dict.fromkeys(tuple(shlex.split(one[1], comments=True)) for one in found if one)]


@pytest.fixture
def desk(tiny_model, tmp_path, monkeypatch):
    """A folder that holds the files and models that the manual names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)
    Path("M").symlink_to(tiny_model)
    for seed in range(1, 6):
        write_checkpoint(Path(f"M{seed}"), tensors=random_tensors(CONFIGS["qwen2-tied"], seed=seed))
    tokenizer = shutil.copytree(tiny_model, Path("thinker")) / "tokenizer_config.json"
    tokenizer.write_text(tokenizer.read_text().replace("if add_generation_prompt", "if enable_thinking"))
    for split, start in (("train", 0), ("test", 100)):
        sums = [(f"What is {n} + 1?", n + 1, 1 + n % 5) for n in range(start, start + 20)]
        Path(f"{split}.csv").write_text("question,answer,level\n" + "".join("{},{},{}\n".format(*row) for row in sums))
        for benchmark, rows in {
            "gsm8k": [{"question": q, "answer": f"Add: <<{a - 1}+1={a}>>{a}.\n#### {a}"} for q, a, _ in sums],
            "math": [
                {"problem": q, "solution": f"\\boxed{{{a}}}", "level": f"Level {k}", "type": ""} for q, a, k in sums
            ],
        }.items():
            Path("DIR", benchmark).mkdir(parents=True, exist_ok=True)
            Path("DIR", benchmark, f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for name in ("a0", "b0"):
        Path(f"{name}.csv").write_text("id,correct\n0,1\n1,0\n2,1\n")
    Path("mine/exp").mkdir(parents=True)
    Path("mine/exp/sums.yaml").write_text(blocks("yaml")[0])
    Path("half_a0.csv").write_text("question\nWhat is 100 + 1?\nWhat is 101 + 1?\n")
    Path("half_b0.csv").write_text("question\nWhat is 102 + 1?\n")
    for name in ("base", "standard0", "standard1", "oracle0", "oracle1", "oracle0/step-400", "oracle1/step-400"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(f"{name}.csv").write_text("id,correct\n0,1\n1,0\n2,1\n")


def made_small(name, arguments):
    text = " ".join(arguments)
    if name in ("report", "export", "status"):
        return arguments
    extra = ["model.path=M", *SMALL] if name != "fit" else ["model.path=M"]
    extra += ["model.path=thinker"] * ("enable_thinking" in text)
    if "steps_study" in text:
        extra += ["data.path=DIR", "data.test_size=8", "seeds=[0]"]
    elif re.search("gsm8k|_math", text):
        extra.append("data.path=DIR")
    elif not re.search("data=files|exp=sums", text):
        extra += ["data.train_size=20", "data.test_size=15"]
    return [*arguments, *extra, *(["hardware.machine=null"] if name == "train" else [])]


@pytest.mark.slow
def test_every_command_of_the_manual_runs(desk, command, encoded, judge):
    stand_in = judge(lambda system, user: f"Level: {1 + int(re.search(r'What is ([0-9]+)', user)[1]) % 5}")
    subprocess.run([sys.executable, ROOT / "examples" / "custom_benchmark.py", "letters"], check=True)
    assert len(commands()) > 25
    for name, *arguments in commands():
        if name == "fit" and "hardware=v5e-8" in arguments:
            continue  # It needs the TPU compiler.
        assert command(name, *made_small(name, arguments), *(stand_in if "judge.url=URL" in arguments else []))
        for listing in Path().glob("runs/*/splits/t*.jsonl"):
            rows = len(listing.read_text().splitlines())
            np.save(listing.with_suffix(".npy"), np.random.default_rng(rows).normal(size=(rows, 4)))


def test_every_python_example_runs(one_device, undrawn, desk):
    examples = blocks("python")
    assert examples
    for example in examples:
        exec(example.replace("HuggingFaceTB/SmolLM2-135M-Instruct", "M"), {})


def test_every_link_leads_to_a_page_and_a_heading():
    assert sorted(PAGES[1:]) == sorted(ROOT.glob("docs/*.md"))
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], page.name


def test_every_link_from_the_source_names_a_page():
    files = [file for folder in ("grpo_jax", "scripts", "examples") for file in (ROOT / folder).rglob("*.py")]
    named = {
        name for file in [*files, *ROOT.glob("conf/*.yaml")] for name in re.findall(r"docs/(\w+\.md)", file.read_text())
    }
    assert named
    assert named <= set(NAV)
