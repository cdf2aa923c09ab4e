"""The hardware of a study, and the type that it computes in."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from grpo_jax.models.source import ModelSource
from grpo_jax.runs import identity
from grpo_jax.runtime import hosts
from grpo_jax.runtime.compile_only import abstract_hardware
from grpo_jax.runtime.hardware import Hardware, find_hardware
from grpo_jax.runtime.machines import parse_machine
from grpo_jax.runtime.storage import locate
from grpo_jax.study.display import ProgressDisplay
from grpo_jax.study.folder import has_stored_work
from grpo_jax.study.settings import EvaluateSettings, Settings


def study_hardware(settings: Settings, display: ProgressDisplay) -> Hardware:
    config, run_dir = settings.hardware, locate(settings.run_dir)
    if settings.dry_run:
        if config.machine:
            return abstract_hardware(config, parse_machine(config.machine))
        return find_hardware(replace(config, hosts=1, host=None, coordinator=None))
    dtype = config.dtype or hosts.on_first(lambda: _begun_in(run_dir))
    hardware = find_hardware(replace(config, dtype=dtype), run_dir)
    if dtype is None and hardware.dtype == "bfloat16" and isinstance(settings, EvaluateSettings):
        for source in map(ModelSource, settings.model_paths):
            # The config is asked first, so that a model is not fetched before it is known to fit.
            if (source.base or source.stored_type != "bfloat16") and source.finer_than_bfloat16:
                display.say(f"Scoring in float32, as bfloat16 could round away the training of {source.path}.")
                return find_hardware(replace(config, dtype="float32"), run_dir)
    return hardware


def _begun_in(run_dir: Path) -> Any:
    """The type of the arms that are there, if any are. A run keeps it, on any machine."""
    folders = (path.parent for path in sorted(run_dir.glob(f"arms/*/*/{identity.FILE}")))
    stored = (identity.read_identity(folder)["identity"] for folder in folders if has_stored_work(folder))
    return next((described["evaluation"]["dtype"] for described in stored), None)
