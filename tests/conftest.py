import json
import os
import runpy
import sys
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import settings

import grpo_jax
from grpo_jax.grading.grader import Grader
from tests.checkpoints import write_checkpoint

# Before JAX starts: eight virtual devices, for the tests of sharding.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
# The tiny models spend their time in the compiler, so its work is shared between processes and kept light.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _compiled = tempfile.TemporaryDirectory()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _compiled.name)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
QUICK_COMPILATION = [
    "--xla_backend_optimization_level=0",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters",  # Later releases of XLA ignore it.
]
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILATION))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("GRPO_JAX_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("GRPO_JAX_TEST_DATA does not name a folder with copies of the benchmarks")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def golden():
    return lambda name: json.loads((Path(__file__).parent / "golden" / f"{name}.json").read_text())["values"]


@pytest.fixture
def without_kernels(monkeypatch):
    """Programs are traced in XLA's own operations, as for an accelerator or a machine with no compiler."""
    import jax

    monkeypatch.setattr("grpo_jax.kernels.cpu.library._load", lambda: False)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.fixture
def one_device(monkeypatch):
    """By default every device is used, and eight virtual ones would each do the large sums again."""
    import jax

    first = jax.local_devices()[:1]
    monkeypatch.setattr(jax, "local_devices", lambda: first)


@pytest.fixture(params=["kernels", "xla"])
def either_path(request):
    if request.param == "xla":
        request.getfixturevalue("without_kernels")


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `python -m grpo_jax.<name>` in this process, which keeps its compiled programs, and returns its output."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_module(f"grpo_jax.{name}", run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def refusal(command, capsys):
    """Runs a command that must fail, and returns its message."""

    def run(name, *arguments):
        with pytest.raises(SystemExit) as stopped:
            command(name, *arguments)
        assert stopped.value.code
        return capsys.readouterr().err

    return run


@pytest.fixture
def small_run(tiny_model, tmp_path):
    """The arguments of a run that takes a second or two. Later arguments replace earlier ones."""
    return [
        f"model.path={tiny_model}",
        f"run_dir={tmp_path / 'run'}",
        "study=single",
        "data.train_size=10",
        "data.test_size=4",
        "prompt.instruction=''",
        "reward.function=tests.rewards:varying",
        "train.steps=2",
        "train.prompts_per_step=4",
        "train.learning_rate=1e-2",
        "algo.group_size=4",
        "sampling.max_new_tokens=4",
        "hardware.devices=1",
        "hardware.dtype=float32",
    ]


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes longer than a small run does, so tests that are not about figures do without."""
    monkeypatch.setattr("grpo_jax.reporting.report.write_figures", lambda *_: {})


@pytest.fixture
def audited(small_run, undrawn, capsys):
    """Runs `small_run` with these changes through `audit`, and returns what it printed."""

    def run(*changes):
        pairs = (change.split("=", 1) for change in (*small_run, *changes))
        grpo_jax.audit(settings={key: yaml.safe_load(value) for key, value in pairs})
        return capsys.readouterr().out

    return run


@pytest.fixture
def refused(audited):
    """The same, for a run that must be refused. It returns the message."""

    def run(*changes):
        with pytest.raises(grpo_jax.InputError) as error:
            audited(*changes)
        return str(error.value)

    return run


@pytest.fixture(scope="session")
def grader():
    with Grader(workers=1, timeout=30) as shared:
        yield shared


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file
