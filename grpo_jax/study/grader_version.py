"""Which version of the built-in grader a run uses: the one that it began with."""

from pathlib import Path

from grpo_jax.grading.grader import GRADER_VERSION, VERSIONS
from grpo_jax.runs import identity
from grpo_jax.runs.store import read_scoring
from grpo_jax.study.folder import has_stored_work


def version_for(run_dir: Path | None) -> str:
    """Of a study's folder or a Trainer's. One that has stored no work yet takes the newest."""
    if run_dir is None:
        return GRADER_VERSION
    files = [run_dir / identity.FILE, *sorted(run_dir.glob(f"arms/*/*/{identity.FILE}"))]
    for folder in (file.parent for file in files if file.exists() and has_stored_work(file.parent)):
        described = identity.read_identity(folder)["identity"]
        # Beside the user's own grader, the built-in one may still have scored a stress test's problems.
        on_sets = [read_scoring(result.parent).grader for result in folder.glob("sets/*/result.json")]
        for version in (described.get("evaluation", described).get("grader"), *on_sets):
            if version in VERSIONS:
                return version
    return GRADER_VERSION
