"""The package's layers, as docs/architecture.md gives them."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import grpo_jax

ROOT = Path(grpo_jax.__file__).parent
# Each may import only those after it.
LAYERS = [
    "cli",
    "study",
    "stress",
    "reporting",
    "stats",
    "training",
    "sources",
    "runs",
    "sampling",
    "grading",
    "tools",
    "data",
    "models",
    "kernels",
    "runtime",
    "errors",
]
PACKAGES = LAYERS[:-1]
WITHOUT_JAX = ("stress", "reporting", "stats", "runs", "grading", "tools", "data")


def imports(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def modules(package):
    files = sorted((ROOT / package).rglob("*.py"))
    return [".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__") for file in files]


def test_every_package_has_a_layer():
    assert {file.parent.name for file in ROOT.glob("*/__init__.py")} == set(PACKAGES)


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_run_downward(package):
    allowed, upward = LAYERS[LAYERS.index(package) :], set()
    forbidden = {"torch"} if package == "cli" else {"torch", "hydra", "omegaconf"}
    for file in (ROOT / package).rglob("*.py"):
        for top, layer, *_ in (f"{name}.".split(".") for name in imports(file)):
            assert top not in forbidden, file
            if top == "grpo_jax" and layer not in allowed:
                upward.add((file.relative_to(ROOT).as_posix(), layer))
    assert not upward


@pytest.mark.parametrize("package", WITHOUT_JAX)
def test_no_function_imports_jax_where_it_is_not_wanted(package):
    for file in (ROOT / package).rglob("*.py"):
        assert not {name.partition(".")[0] for name in imports(file)} & {"jax", "flax", "optax", "orbax"}, file


def test_those_packages_and_the_report_command_load_without_jax():
    names = ["grpo_jax.cli.report", *(module for package in WITHOUT_JAX for module in modules(package))]
    check = (
        f"import sys, {', '.join(names)}; assert 'hydra' not in sys.modules\n"
        "import grpo_jax.report; from grpo_jax import grade, load_problems; assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
