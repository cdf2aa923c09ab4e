"""Which version of the built-in grader a run uses: the one that it began with."""

from pathlib import Path

from grpo_jax.grading.grader import GRADER_VERSION, VERSIONS
from grpo_jax.runs import identity
from grpo_jax.runs.store import read_scoring
from grpo_jax.study.folder import folders_with_work


def version_for(run_dir: Path | None) -> str:
    """Of a study's folder or a Trainer's. One that has stored no work yet takes the newest."""
    for folder in folders_with_work(run_dir):
        described = identity.read_identity(folder)["identity"]
        # Beside the user's own grader, the built-in one may still have scored a stress test's problems.
        on_sets = [read_scoring(result.parent).grader for result in folder.glob("sets/*/result.json")]
        for version in (described.get("evaluation", described).get("grader"), *on_sets):
            if version in VERSIONS:
                return version
    return GRADER_VERSION
