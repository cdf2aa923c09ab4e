import ast
from pathlib import Path

import pytest

import grpo_jax

OUTSIDE = {"hydra", "omegaconf", "torch"}
WITH_JAX = {"runtime", "kernels", "models", "sampling", "training", "study"}
WITHOUT_JAX = {"data", "grading", "reporting", "stats"}


@pytest.mark.parametrize(
    "package", ["runtime", "kernels", "models", "sampling", "training", "study", *sorted(WITHOUT_JAX)]
)
def test_imports_run_one_way(package):
    files = list((Path(grpo_jax.__file__).parent / package).rglob("*.py"))
    assert files
    for file in files:
        nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        imported = {module.removeprefix("grpo_jax.").partition(".")[0] for module in modules}
        assert not imported & {"cli", *OUTSIDE, *["jax"] * (package in WITHOUT_JAX)}, file
