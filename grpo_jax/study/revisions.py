"""A run goes on with the revisions of the hub's models that it began with."""

from pathlib import Path

from grpo_jax.runs import identity
from grpo_jax.study.folder import folders_with_work


def pinned_revisions(run_dir: Path | None) -> dict[str, str]:
    """By hub id. `run_dir` is a study's or a Trainer's."""
    stored = map(identity.read_identity, folders_with_work(run_dir))
    return {model: revision for each in stored for model, revision in (each.get("revisions") or {}).items()}
