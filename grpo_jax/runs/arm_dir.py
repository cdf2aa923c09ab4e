"""The folder of one seed of one arm: its identity, checkpoints, logs and results."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from grpo_jax.errors import InputError, require
from grpo_jax.grading.behaviour import RecordedCall
from grpo_jax.runs import identity, store
from grpo_jax.runs.identity import SOURCE_HASH, Identity, StoredIdentity
from grpo_jax.runs.plan import ProblemSet
from grpo_jax.runs.records import ArmResult, ArmTiming, Record, ResultSummary, ScoringSetup
from grpo_jax.runtime.storage import fingerprint, in_bucket, locate, remove_file, write_json

IDENTITY, METRICS, SAMPLES = "arm.json", "metrics.jsonl", "samples.jsonl"
CHECKPOINTS, DAMAGED = "checkpoints", "damaged_checkpoints"
SAMPLED_TARGETS = "sampled_targets.json"


@dataclass(frozen=True)
class ResultDir:
    """A folder with a model's records on one set of problems. result.json is written last, and marks it finished."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def is_finished(self) -> bool:
        return (self.path / "result.json").is_file()

    def mark_unfinished(self) -> None:
        remove_file(self.path / "result.json")

    def read_summary(self) -> ResultSummary:
        summary = store.read_value(ResultSummary, self.path / "result.json")
        return replace(summary, scoring=replace(summary.scoring, grader=SOURCE_HASH.sub("", summary.scoring.grader)))

    def read_result(self) -> ArmResult:
        summary, final, earlier = self.read_summary(), self.path / "predictions.jsonl", self.path / "curve.jsonl"
        predictions = store.read_records(final)
        _require_whole(predictions, summary.scoring, str(final))
        curve = store.read_records(earlier)
        for step in sorted({*summary.curve_steps, *(record.step for record in curve)}):
            _require_whole([one for one in curve if one.step == step], summary.scoring, f"{earlier} at step {step}")
        return ArmResult(scoring=summary.scoring, effort=summary.effort, predictions=predictions, curve=curve)

    def write_result(self, result: ArmResult) -> None:
        store.write_lines(self.path / "predictions.jsonl", result.predictions)
        store.write_lines(self.path / "curve.jsonl", result.curve)
        steps = sorted({record.step for record in result.curve})
        summary = ResultSummary(scoring=result.scoring, effort=result.effort, curve_steps=steps)
        store.write_value(self.path / "result.json", summary)


class ArmDir(ResultDir):
    """The folder of one seed of one arm. Its own result is the one on the test split."""

    @property
    def has_work(self) -> bool:
        """Whether it holds anything that other settings would outdate. Until then, the user may change them."""
        written = any(any(self.path.glob(files)) for files in ("scores/*", SAMPLED_TARGETS))
        return written or self.is_finished or self.last_saved_step > 0

    @property
    def result_steps(self) -> int | None:
        """The training steps behind its result, or None if it has no result."""
        if not self.is_finished:
            return None
        effort = self.read_summary().effort
        return effort.steps if effort else 0

    def read_identity(self) -> StoredIdentity:
        path = self.path / IDENTITY
        try:
            stored = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{path} cannot be read: {error}") from error
        version = stored["format_version"]
        require(version <= identity.FORMAT_VERSION, f"{path} is of a newer format. Upgrade grpo_jax.")
        found = store.validate(StoredIdentity, stored, str(path))
        return replace(found, identity=identity.upgraded(found.identity)) if version == 1 else found

    def write_identity(self, model: str, described: Identity, revisions: Mapping[str, str] | None = None) -> None:
        path = Path(model).expanduser()
        stored = {"key": fingerprint(described), "model_path": str(path.resolve()) if path.is_dir() else model}
        stored |= {"revisions": revisions, "identity": described}  # type: ignore[dict-item]
        write_json(self.path / IDENTITY, {"format_version": identity.FORMAT_VERSION, **stored})

    def require_identity(self, wanted: Identity) -> None:
        """Refuses a folder whose identity differs in anything that `wanted` holds."""
        found = identity.differences(self.read_identity().identity, wanted)
        require(
            not found,
            f"{self} was made with other settings: {'; '.join(found[:6])}. "
            "Choose another run_dir, or go back to those settings.",
        )

    @property
    def saved_steps(self) -> list[int]:
        """The steps of its checkpoints, in order. Orbax renames a whole one on a disk, and marks it in a bucket."""
        if in_bucket(self.path):
            found = [mark.parent for mark in self.path.glob(f"{CHECKPOINTS}/*/commit_success.txt")]
        else:
            found = list(self.path.glob(f"{CHECKPOINTS}/*"))
        return sorted(int(path.name) for path in found if path.name.isdecimal())

    @property
    def last_saved_step(self) -> int:
        return max(self.saved_steps, default=0)

    def read_log(self, name: str = METRICS) -> list[dict[str, Any]]:
        """Returns the rows of a log. No score rests on them, so one that is damaged or half written is passed over."""
        path, rows = self.path / name, []
        for line in path.read_bytes().splitlines() if path.is_file() else ():
            with suppress(ValueError):
                rows.append(json.loads(line))
        return [row for row in rows if isinstance(row, dict)]

    @property
    def was_idle(self) -> bool:
        """Whether no step had anything to learn from. Rounding in the KL term can give such a step a gradient."""
        rows = self.read_log()
        return bool(rows) and all(row.get("flat_groups") == 1 or row.get("grad_norm") == 0 for row in rows)

    def scores_path(self, step: int) -> Path:
        return self.path / "scores" / f"step{step}.jsonl"

    @property
    def scored_steps(self) -> list[int]:
        numbers = (path.stem.removeprefix("step") for path in self.path.glob("scores/step*.jsonl"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def read_timing(self) -> ArmTiming | None:
        path = self.path / "timing.json"
        return store.read_value(ArmTiming, path) if path.is_file() else None

    def write_timing(self, timing: ArmTiming) -> None:
        store.write_value(self.path / "timing.json", timing)

    def read_calls(self) -> dict[str, RecordedCall]:
        """Returns a call of each of the user's functions, by its title, to try that function on."""
        path = self.path / "function_calls.json"
        calls = store.read_value(dict, path)["calls"] if path.is_file() else {}
        return store.validate(dict[str, RecordedCall], calls, str(path))

    def write_calls(self, calls: Mapping[str, RecordedCall], *, outdated: bool = False) -> None:
        """Stores these calls. One whose values vary is not replaced by one whose values do not, unless `outdated`."""
        if calls:
            kept = self.read_calls() | (dict(calls) if outdated else {})
            kept |= {name: one for name, one in calls.items() if one.varies or not kept.get(name, one).varies}
            store.write_value(self.path / "function_calls.json", {"calls": {k: vars(v) for k, v in kept.items()}})

    def of_set(self, name: str) -> ResultDir:
        return ResultDir(self.path / "sets" / name)

    def has_result_on(self, problem_set: ProblemSet) -> bool:
        """Whether it has a result on these very problems, and not on others that once went by their name."""
        path = self._key_path(problem_set)
        return self.of_set(problem_set.name).is_finished and path.exists() and problem_set.key in path.read_text()

    def write_result_on(self, problem_set: ProblemSet, result: ArmResult) -> None:
        store.write_value(self._key_path(problem_set), {"key": problem_set.key})
        self.of_set(problem_set.name).write_result(result)

    def forget_results(self) -> None:
        """Marks its results on every set unfinished, as they are of weights that are about to change."""
        for result in sorted(self.path.glob("sets/*/result.json")):
            ResultDir(result.parent).mark_unfinished()
        self.mark_unfinished()

    def _key_path(self, problem_set: ProblemSet) -> Path:
        return self.of_set(problem_set.name).path / f"{problem_set.unit}.json"


def find_checkpoint(name: str) -> tuple[ArmDir, int]:
    """Returns the folder and the step that train.start_from names. A run's "latest" could change between two seeds."""
    path = locate(name)
    folder = ArmDir(path.parent.parent)
    if path.parent.name == CHECKPOINTS and path.name in map(str, folder.saved_steps):
        return folder, int(path.name)
    near = [path, path.parent, folder.path, *sorted(path.glob("seed*")), *sorted(path.glob("arms/*/seed*"))]
    offers = [str(arm / CHECKPOINTS / str(step)) for arm in near for step in ArmDir(arm).saved_steps[::-1]]
    raise InputError(
        f"train.start_from={name} is not a checkpoint. Name one step's folder, such as "
        f"{' or '.join(offers[:3]) or 'RUN/arms/grpo-standard/seed0/checkpoints/50'}."
    )


def _require_whole(records: Sequence[Record], scoring: ScoringSetup, where: str) -> None:
    expected = scoring.problem_count * scoring.samples
    shape = f"{scoring.problem_count} problems × {scoring.samples} samples"
    require(len(records) >= expected, f"{where} is cut short: it has {len(records)} of {expected} records ({shape}).")
    ids = {record.id for record in records}
    require(
        len(records) == len({(record.id, record.sample) for record in records}) == expected
        and len(ids) == scoring.problem_count
        and all(0 <= record.sample < scoring.samples for record in records),
        f"{where} does not match result.json: it has {len(records)} records of {len(ids)} problems, not {shape}.",
    )
