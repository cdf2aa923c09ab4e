"""Runs a command: Hydra composes the config, each job of a sweep gets a folder, and an error becomes one message."""

import os
import re
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from rich.console import Console

from grpo_jax.errors import OUT_OF_MEMORY, InputError, Preempted, is_out_of_memory
from grpo_jax.runtime import hosts, preemption
from grpo_jax.runtime.process import prepare_process
from grpo_jax.runtime.storage import fingerprint
from grpo_jax.runtime.terminal import visible
from grpo_jax.stress.registry import stress_tests
from grpo_jax.study.schema import CONF, Config, dotted_keys, parse_config, unknown_key

RUNNING_STUDIES = ("train", "evaluate")
# Jobs that differ only in these are parts of one study, and share its folder.
PARTS_OF_A_STUDY = ("only.", "hardware.host", "hydra")
LONGEST_VALUE = 40


def run_command(
    name: str,
    kind: type[Config],
    action: Callable[[Config, list[str], Console], object],
    *,
    extend: Callable[[Any], Any] = lambda kind: kind,
    within: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> None:
    """Runs `action` with the config, the command line that would repeat it, and the console.

    `extend` returns the subclass of `kind` to read the config into. A launcher could not pickle that class itself.
    """
    defaults, command = register_defaults(extend(kind)), ["python", "-m", f"grpo_jax.{name}", *sys.argv[1:]]

    @hydra.main(config_path=str(CONF), config_name=name, version_base="1.3")
    def main(composed: DictConfig) -> None:
        prepare_process()  # In here, since a launcher may run this in another process.
        # Ahead of Hydra, which would add a line of its own.
        with _errors_as_messages(defaults), within(), preemption.owning_signals(_exit_immediately), _refuse_sys_exit():
            _refuse_shadowed_files()
            own_command = sweep_job_command(composed, command) if name in RUNNING_STUDIES else command
            values: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
            action(parse_config(extend(kind), values), own_command, Console())

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises errors and leaves the printing to us.
    with _errors_as_messages(defaults):
        main()


@contextmanager
def _errors_as_messages(defaults: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        _fail("Interrupted. The same command goes on from the last checkpoint.", status=130)
    except Preempted as stop:
        cause = "Interrupted" if stop.args[0] == signal.SIGINT else "Stopped by SIGTERM"
        _fail(f"{cause}. The last whole step is saved, and the same command goes on from it.", 128 + stop.args[0])
    except (HydraException, OmegaConfBaseException) as error:
        unknown = re.match(r"Could not override '([^'@]+)'", str(error))
        if "submitit" in str(error) and not find_spec("submitit"):
            _fail(
                "A submitit launcher needs the extra grpo-jax[slurm]. In the repository, run: pip install -e '.[slurm]'"
            )
        if unknown and unknown[1] == "exp":
            _fail("Write +exp=NAME, with the plus sign.")
        _fail(unknown_key(unknown[1], list(dotted_keys(defaults))) if unknown else _first_paragraphs(str(error)))
    except (InputError, OSError) as error:
        _fail(str(error))
    except Exception as error:
        if is_out_of_memory(error):
            _fail(OUT_OF_MEMORY)
        if type(error).__module__.startswith("gcsfs"):
            _fail(f"The bucket did not answer as it should: {error}. Check its name and your credentials.")
        if hosts.count() > 1:
            traceback.print_exc()
            _fail("This host failed or lost another, so all stop. The same command goes on from the last checkpoint.")
        raise


@contextmanager
def _refuse_sys_exit() -> Iterator[None]:
    """Turns a sys.exit in the user's code into an error, since a script would take status 0 to mean success."""
    try:
        yield
    except SystemExit as stop:
        caller = traceback.extract_tb(stop.__traceback__)[-1]
        raise InputError(f"{caller.filename}, line {caller.lineno}, called sys.exit({stop}) amid the work.") from stop


def _exit_immediately(error: BaseException) -> NoReturn:
    """Prints the error and ends the process, without waiting for the main thread or its clean-up."""
    status = 1
    try:
        Console(file=sys.__stdout__).show_cursor()
        with _errors_as_messages({}):
            raise error
    except SystemExit as stop:
        status = int(stop.code or status)
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(Exception):
            sys.stdout.flush()
        os._exit(status)


def register_defaults(kind: type[Any]) -> dict[str, Any]:
    """Registers the settings' defaults with Hydra, and returns them.

    The dataclasses hold the defaults, and the YAML files only what differs. A stress test's study needs no file.
    """
    defaults = asdict(kind())
    ConfigStore.instance().store(name="defaults", node=defaults)
    for name in stress_tests():
        ConfigStore.instance().store(group="study", name=name, node={"name": name})
    return defaults


def _refuse_shadowed_files() -> None:
    """Refuses a user's config file with a bundled one's name, since Hydra would silently take the bundled one."""
    runtime = HydraConfig.get().runtime
    folders = [Path(source.path) for source in runtime.config_sources if source.schema == "file"]
    for group, choice in runtime.choices.items():
        files = [folder / group / f"{choice}.yaml" for folder in folders]
        found = list(dict.fromkeys(file.resolve() for file in files if file.is_file()))
        if len(found) > 1:
            raise InputError(f"{found[-1]} has the name of a bundled {group} file, which would win. Rename it.")


def _first_paragraphs(message: str) -> str:
    return message.partition("Config search path:")[0].strip()


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"Error: {visible(message)}" if status == 1 else message, file=sys.stderr)
    if hosts.count() > 1:
        # At a normal exit JAX waits for the other hosts, which may be waiting for this one in a collective.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)


def sweep_job_command(composed: DictConfig, command: Sequence[str]) -> list[str]:
    """Sets the job's run_dir in `composed`, and returns the command that would run this job alone."""
    job = HydraConfig.get()
    if job.mode != RunMode.MULTIRUN:
        return list(command)
    own = list(job.overrides.task)
    keys = {_key(override) for override in own}
    typed = [word for word in command[3:] if _key(word) in keys and "=" in word]
    in_config = [f"{key}={values}" for key, values in (job.sweeper.get("params") or {}).items()]
    parsed = OverridesParser.create().parse_overrides([*typed, *in_config])
    swept = {_key(override.input_line or "") for override in parsed if override.is_sweep_override()}
    distinguishing = sorted(one for one in own if _key(one) in swept and not _key(one).startswith(PARTS_OF_A_STUDY))
    if not distinguishing:
        return list(command)
    if "run_dir" not in swept and not OmegaConf.is_interpolation(composed, "run_dir"):
        composed.run_dir = f"{str(composed.run_dir).rstrip('/')}/{'+'.join(map(_folder_name_part, distinguishing))}"
    flags = [word for word in command[3:] if word not in typed and word not in ("-m", "--multirun")]
    kept = [override for override in own if _key(override) != "run_dir"]
    plain = re.fullmatch(r"[\w./:+-]+", composed.run_dir, re.ASCII)
    return [*command[:3], *flags, *kept, f"run_dir={composed.run_dir if plain else repr(composed.run_dir)}"]


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _folder_name_part(override: str) -> str:
    """Writes an override with no character that a shell or Hydra would read. A value that loses any gets its hash."""
    value = override.partition("=")[2]
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "_", value).strip("_")[-LONGEST_VALUE:]
    name = re.sub(r"[^\w.]", "_", _key(override))
    return f"{name}-{safe}" if safe == value else f"{name}-{safe}-{fingerprint(value)[:6]}"
