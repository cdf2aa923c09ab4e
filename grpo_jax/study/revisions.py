"""A run goes on with the revisions of the hub's models that it began with."""

from pathlib import Path

from grpo_jax.runs import identity
from grpo_jax.study.folder import has_stored_work


def pinned_revisions(run_dir: Path | None) -> dict[str, str]:
    """By hub id. `run_dir` is a study's or a Trainer's."""
    files = [*run_dir.glob(identity.FILE), *sorted(run_dir.glob(f"arms/*/*/{identity.FILE}"))] if run_dir else []
    stored = (identity.read_identity(file.parent) for file in files if has_stored_work(file.parent))
    return {model: revision for each in stored for model, revision in (each.get("revisions") or {}).items()}
