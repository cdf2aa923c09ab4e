"""An arm's result on the counterfactual pairs, and whether a stored one still holds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from grpo_jax.data.problem import Problem
from grpo_jax.grading.replies import grade_replies
from grpo_jax.models.decoder import Decoder
from grpo_jax.runs.records import COUNTERFACTUAL, ArmResult, Record
from grpo_jax.runs.store import is_finished, mark_unfinished, problems_fingerprint, set_folder, write_result
from grpo_jax.runtime.storage import fingerprint, write_json
from grpo_jax.sampling.responder import Responder
from grpo_jax.stress.counterfactual.pair import Pair
from grpo_jax.study.plan import Arm
from grpo_jax.study.scoring import describe_scoring, score
from grpo_jax.study.workspace import Workspace

FORMAT_VERSION = 1
KEY_FILE = "pairs.json"


def twins(pairs: Sequence[Pair]) -> list[Problem]:
    return [problem for pair in pairs for problem in (pair.changed, pair.ordinary)]


def score_pairs(decoder: Decoder, arm: Arm, folder: Path, pairs: Sequence[Pair], workspace: Workspace) -> None:
    settings, responder, problems = workspace.settings, workspace.responder(arm.model), twins(pairs)
    step = arm.training.steps if arm.training else 0
    with workspace.display.scoring(f"{arm.label} on the pairs", len(problems) * settings.evaluation.samples) as advance:
        records = score(decoder, problems, responder, settings, step=step, seed=arm.noise, on_completion=advance)
    records = _with_recitation([replace(record, set=COUNTERFACTUAL) for record in records], pairs, responder)
    destination, scoring = set_folder(folder, COUNTERFACTUAL), describe_scoring(problems, responder, settings)
    write_json(destination / KEY_FILE, {"format_version": FORMAT_VERSION, "key": _key(pairs)})
    write_result(destination, ArmResult(scoring=scoring, effort=None, predictions=records))
    changed = [record.correct for record in records if record.recited is not None]
    ordinary = [record.correct for record in records if record.recited is None]
    workspace.display.say(
        f"{arm.label}: {sum(ordinary) / len(ordinary):.1%} under the ordinary rules, "
        f"{sum(changed) / len(changed):.1%} under the changed ones"
    )


def has_pair_result(folder: Path, pairs: Sequence[Pair] | None = None) -> bool:
    """On these pairs, or with None on any."""
    stored = set_folder(folder, COUNTERFACTUAL)
    return is_finished(stored) and (pairs is None or _key(pairs) in (stored / KEY_FILE).read_text(encoding="utf-8"))


def forget_pair_result(folder: Path) -> None:
    mark_unfinished(set_folder(folder, COUNTERFACTUAL))


def _key(pairs: Sequence[Pair]) -> str:
    """A result's own fingerprint covers the twins, but not the recited answers."""
    return fingerprint([problems_fingerprint(twins(pairs)), sorted((pair.changed.id, pair.recited) for pair in pairs)])


def _with_recitation(records: list[Record], pairs: Sequence[Pair], responder: Responder) -> list[Record]:
    as_recited = {pair.changed.id: replace(pair.changed, answer=pair.recited) for pair in pairs}
    changed = [record for record in records if record.id in as_recited]
    grades = grade_replies(
        responder.grader,
        [record.response for record in changed],
        [as_recited[record.id] for record in changed],
        [not record.cut_off for record in changed],
        responder.prompt,
    )
    recited = {record: grade.correct for record, grade in zip(changed, grades, strict=True)}
    return [replace(record, recited=recited.get(record)) for record in records]
