"""A run's folder: its manifest, its problems, its designs, and where each arm lies."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from string import digits
from typing import Any

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.runs import store
from grpo_jax.runs.arm_dir import IDENTITY, ArmDir
from grpo_jax.runs.plan import Job
from grpo_jax.runs.records import TRAIN_ONLY, ArmEntry, DisplayNames, Manifest, StressTestDesigns
from grpo_jax.runtime.storage import locate, remove_file


@dataclass(frozen=True)
class RunDir:
    """The folder of a study, of imported predictions or of a Trainer.

    A study's arms lie in arms/<arm>/seed<k>. A `flat` run, which is a Trainer's, has one arm, in the folder itself.
    """

    path: Path
    flat: bool = False

    @classmethod
    def at(cls, location: str | Path) -> "RunDir":
        """Opens a folder in the layout that it has."""
        path = locate(location) if isinstance(location, str) else location
        return cls(path, flat=(path / IDENTITY).exists())

    def __str__(self) -> str:
        return str(self.path)

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").is_file() or (self.path / IDENTITY).is_file()

    def read_manifest(self) -> Manifest:
        path = self.path / "run.json"
        require(self.exists, f"{self} is not a run folder: it has no run.json.")
        if not path.is_file():
            return self._manifest_from_identity()
        manifest, steps = store.read_value(Manifest, path), self.path / "steps.json"
        if not manifest.steps and steps.exists():  # The second release kept them apart.
            return replace(manifest, steps=store.read_value(dict, steps)["steps"])
        return manifest

    def write_manifest(self, manifest: Manifest, train: Sequence[Problem], test: Sequence[Problem]) -> None:
        """Writes the manifest and the problems. It keeps every earlier checkpoint.keep_every, and the column map."""
        earlier = self.read_manifest() if self.exists else manifest
        intervals = {one.config.get("checkpoint", {}).get("keep_every") for one in (earlier, manifest)}
        kept_every = tuple(sorted({*earlier.kept_every, *intervals} - {None}))
        manifest = replace(manifest, kept_every=kept_every, columns=manifest.columns or earlier.columns)
        for split, problems in (("train", train), ("test", test)):
            store.write_lines(self.problems_path(split), problems)
        store.write_value(self.path / "run.json", manifest)
        remove_file(self.path / "steps.json")

    def arm(self, name: str, seed: int) -> ArmDir:
        return ArmDir(self.path if self.flat else self.path / "arms" / name / f"seed{seed}")

    def of(self, job: Job) -> ArmDir:
        return self.arm(job.entry.name, job.seed)

    def begun_arms(self) -> list[ArmDir]:
        """Returns every arm's folder that has an identity, whether or not the manifest still lists it."""
        files = self.path.glob(IDENTITY if self.flat else f"arms/*/*/{IDENTITY}")
        return [ArmDir(file.parent) for file in sorted(files)]

    def arms_with_work(self) -> list[ArmDir]:
        return [folder for folder in self.begun_arms() if folder.has_work]

    def stored_dtype(self) -> Any:
        """Returns the type that its work was done in, if there is any. A run keeps it, on any machine."""
        return next((folder.read_identity().dtype for folder in self.arms_with_work()), None)

    def stored_rounding(self) -> str | None:
        """Returns how its work brought weights to bfloat16, if there is any."""
        stored = (folder.read_identity().identity.get("rounding") for folder in self.arms_with_work())
        return next(filter(None, stored), None)

    def stored_revisions(self) -> dict[str, str]:
        """Returns the commit at which its work read each hub model."""
        stored = (folder.read_identity().revisions or {} for folder in self.arms_with_work())
        return {model: revision for revisions in stored for model, revision in revisions.items()}

    def arm_lock(self, name: str, seed: int) -> Path:
        return self.path / "locks" / ("trainer.lock" if self.flat else f"{name}-seed{seed}.lock")

    @property
    def run_lock(self) -> Path:
        return self.path / "locks" / "run.lock"

    def problems_path(self, split: str) -> Path:
        return self.path / "problems" / f"{split}.jsonl"

    def read_problems(self, split: str) -> list[Problem]:
        return store.read_problem_file(self.problems_path(split))

    @property
    def designs_path(self) -> Path:
        return self.path / "designs.json"

    def read_designs(self, kinds: Mapping[str, type]) -> StressTestDesigns:
        """Returns the stress tests' designs. `kinds` gives, by test, the dataclass of its design."""
        path = self.designs_path
        stored = store.read_value(dict, path) if path.exists() else {}

        def part(key: str, kind: Any) -> Any:
            return store.validate(kind, stored[key], str(path), key) if stored.get(key) else None

        by_test = {test: part(test, kind) for test, kind in kinds.items()}
        return StressTestDesigns(by_test=by_test, not_run=part("not_run", dict[str, str]) or {})

    def write_designs(self, designs: StressTestDesigns) -> None:
        stored = asdict(designs)
        store.write_value(self.designs_path, stored.pop("by_test") | stored)

    @property
    def halves_path(self) -> Path:
        return self.path / "halves.json"

    def read_halves(self) -> dict[int, list[str]]:
        """Returns, by seed, the ids in half a of a cross-fitted run. The rest of the test problems are half b."""
        stored = store.read_value(dict, self.halves_path).get("half_a")
        return store.validate(dict[int, list[str]], stored, str(self.halves_path), "half_a")

    def write_halves(self, half_a: Mapping[int, Iterable[str]]) -> None:
        store.write_value(self.halves_path, {"half_a": {seed: list(ids) for seed, ids in half_a.items()}})

    def read_names(self) -> DisplayNames:
        path = self.path / "names.json"
        return store.read_value(DisplayNames, path) if path.exists() else DisplayNames()

    def change_names(self, changes: DisplayNames) -> None:
        if changes != DisplayNames():
            store.write_value(self.path / "names.json", self.read_names().changed(changes))

    @property
    def replies_dir(self) -> Path:
        """Where the replies of served models and of prediction files are kept."""
        return self.path / "replies"

    def prompts_path(self, name: str) -> Path:
        """Where the prompts lie that the user has yet to get answered."""
        return self.path / "prompts" / f"{name}.jsonl"

    def split_path(self, name: str) -> Path:
        return self.path / "splits" / f"{name}.jsonl"

    def write_splits(self, files: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
        """Writes problem sets for other trainers. Of a numbered series, those that `files` lacks are removed."""
        for name, rows in files.items():
            store.write_lines(self.split_path(name), map(dict, rows))
        for series in {name.rstrip(digits) for name in files} - files.keys():
            for path in sorted((self.path / "splits").glob(f"{series}*.jsonl")):
                if path.stem not in files and path.stem.removeprefix(series).isdigit():
                    remove_file(path)

    def _manifest_from_identity(self) -> Manifest:
        """The second release's Trainer wrote no manifest."""
        stored = ArmDir(self.path).read_identity()
        algorithm, seeds = stored.identity["study"]["algorithms"][0], (stored.identity["seed"],)
        entry = ArmEntry(name=f"{algorithm}-standard", algorithm=algorithm, role="standard", seeds=seeds)
        return Manifest(study=TRAIN_ONLY, model=stored.model_path, benchmark="", arms=(entry,), command=(), config={})
