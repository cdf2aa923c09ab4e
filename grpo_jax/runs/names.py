"""names.json: what a run's benchmark, model and arms are called in a paper. Names change no result."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from grpo_jax.runs import store


@dataclass(frozen=True, kw_only=True)
class DisplayNames:
    """None, or an empty name, keeps the run's own. `base`, `standard` and `oracle` name the arms in those roles."""

    benchmark: str | None = None
    model: str | None = None
    method: str | None = None
    base: str | None = None
    standard: str | None = None
    oracle: str | None = None

    def changed(self, changes: "DisplayNames") -> "DisplayNames":
        return replace(self, **{key: name for key, name in asdict(changes).items() if name is not None})


def read_names(run_dir: Path) -> DisplayNames:
    path = run_dir / "names.json"
    return store.read_value(DisplayNames, path) if path.exists() else DisplayNames()


def change_names(run_dir: Path, changes: DisplayNames) -> None:
    if changes != DisplayNames():
        store.write_value(run_dir / "names.json", read_names(run_dir).changed(changes))
