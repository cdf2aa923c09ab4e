"""What pyproject.toml declares, against what the package imports."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

from grpo_jax import InputError, load_problems
from grpo_jax.runtime.storage import locate
from tests.test_imports import ROOT, imports


def distribution(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def test_every_third_party_import_is_declared():
    project = tomllib.loads((ROOT.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [one for name, each in project["optional-dependencies"].items() if name != "test" for one in each]
    declared, providers = set(map(distribution, project["dependencies"] + extras)), packages_distributions()
    imported = {name.partition(".")[0] for file in ROOT.rglob("*.py") for name in imports(file)}
    third_party = imported - sys.stdlib_module_names - {"grpo_jax"}
    assert not {name for name in third_party if declared.isdisjoint(map(distribution, providers.get(name, [name])))}


def test_a_missing_extra_is_named(monkeypatch, write):
    for module in ("gcsfs", "openpyxl"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r"grpo-jax\[gcs\]"):
        locate("gs://bucket/run")
    with pytest.raises(InputError, match=r"grpo-jax\[excel\]"):
        load_problems(write("a.xlsx", "PK"))
