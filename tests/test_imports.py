import ast
from pathlib import Path

import pytest

import grpo_jax

MAY_IMPORT = {
    "tasks": set(),
    "models": {"jax"},
    "evaluation": {"tasks"},
    "judge": {"tasks"},
    "embedding": {"jax", "models", "tasks"},
    "sampling": {"jax", "models", "tasks"},
    "reporting": {"evaluation", "tasks"},
    "training": {"jax", "sampling", "models", "tasks"},
    "studies": {"jax", "training", "reporting", "sampling", "evaluation", "judge", "embedding", "models", "tasks"},
}
WATCHED = {*MAY_IMPORT, "cli", "jax", "hydra", "omegaconf", "torch"}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    files = list((Path(grpo_jax.__file__).parent / package).rglob("*.py"))
    assert files
    for file in files:
        nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        imported = {module.removeprefix("grpo_jax.").partition(".")[0] for module in modules}
        assert imported & WATCHED <= MAY_IMPORT[package] | {package}, file
