"""A folder of its own for each job of a Hydra sweep."""

import re
from collections.abc import Sequence

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from grpo_jax.runtime.storage import fingerprint

# Jobs that differ only in these are parts of one study, and share its folder.
PARTS_OF_A_STUDY = ("only.", "hardware.host", "hydra")
LONGEST_VALUE = 40


def as_one_job(composed: DictConfig, command: Sequence[str]) -> list[str]:
    """Sets the job's run_dir in `composed`, and returns the command that would run this job alone."""
    hydra = HydraConfig.get()
    if hydra.mode != RunMode.MULTIRUN:
        return list(command)
    own = list(hydra.overrides.task)
    keys = {_key(override) for override in own}
    typed = [word for word in command[3:] if _key(word) in keys and "=" in word]
    in_config = [f"{key}={values}" for key, values in (hydra.sweeper.get("params") or {}).items()]
    parsed = OverridesParser.create().parse_overrides([*typed, *in_config])
    swept = {_key(override.input_line or "") for override in parsed if override.is_sweep_override()}
    telling = sorted(one for one in own if _key(one) in swept and not _key(one).startswith(PARTS_OF_A_STUDY))
    if not telling:
        return list(command)
    if "run_dir" not in swept and not OmegaConf.is_interpolation(composed, "run_dir"):
        composed.run_dir = f"{str(composed.run_dir).rstrip('/')}/{'+'.join(map(_in_a_name, telling))}"
    flags = [word for word in command[3:] if word not in typed and word not in ("-m", "--multirun")]
    kept = [override for override in own if _key(override) != "run_dir"]
    plain = re.fullmatch(r"[\w./:+-]+", composed.run_dir, re.ASCII)
    return [*command[:3], *flags, *kept, f"run_dir={composed.run_dir if plain else repr(composed.run_dir)}"]


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _in_a_name(override: str) -> str:
    """With nothing that a shell or Hydra would read. A value that loses something is told apart by its hash."""
    value = override.partition("=")[2]
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "_", value).strip("_")[-LONGEST_VALUE:]
    name = re.sub(r"[^\w.]", "_", _key(override))
    return f"{name}-{safe}" if safe == value else f"{name}-{safe}-{fingerprint(value)[:6]}"
