"""Each problem's difficulty level, from the data set, the base model's pass rate or the judge."""

import zlib
from collections.abc import Sequence
from functools import cache, partial

from grpo_jax.data.problem import Problem
from grpo_jax.grading.judge.client import Judge
from grpo_jax.runs.designs import LevelSource
from grpo_jax.runs.fields import identifying
from grpo_jax.runs.store import problems_fingerprint, read_designs
from grpo_jax.runtime import hosts
from grpo_jax.stress.difficulty.judged import judge_levels
from grpo_jax.stress.planning import Planning, in_parts
from grpo_jax.study.capacity import check_fit
from grpo_jax.study.models import load_untrained
from grpo_jax.study.scoring import describe_scoring

LEVELS = (1, 2, 3, 4, 5)


def find_levels(source: LevelSource, problems: Sequence[Problem], split: str, planning: Planning) -> dict[str, int]:
    """By id. A problem that the source gives no level is absent."""
    if source == "dataset":
        levels = [problem.level for problem in problems]
    else:
        levels = (_by_judge if source == "judge" else _by_pass_rate)(problems, split, planning)
    return {problem.id: level for problem, level in zip(problems, levels, strict=True) if level is not None}


def pass_rate_level(right: int, samples: int) -> int:
    """The counts from 0 to `samples` in five runs, as equal as can be. Level 1 is solved most often."""
    return len(LEVELS) - len(LEVELS) * right // (samples + 1)


def _by_pass_rate(problems: Sequence[Problem], split: str, planning: Planning) -> list[int | None]:
    workspace, settings = planning.workspace, planning.settings
    model, samples = str(settings.model.path), settings.difficulty.samples
    check_fit(model, workspace, training=False)
    responder, decoder = workspace.responder(model), cache(partial(load_untrained, model, workspace))
    # No scoring run has this noise. Levels chosen by the very samples that are scored would bias the base's column.
    seed = zlib.crc32(f"pass rate {split} {settings.data.seed}".encode())

    def count_right(part: Sequence[Problem]) -> dict[str, int]:
        noise = [(seed, 0, zlib.crc32(problem.id.encode()), 2) for problem in part]
        with workspace.display.working(f"pass rates of {split} problems", len(part) * samples) as advance:
            groups = responder.respond(decoder(), part, noise, settings.sampling, samples, advance)
        return {group[0].problem.id: sum(response.grade.correct for response in group) for group in groups}

    right: dict[str, int] = {}
    for part in in_parts(sorted(problems, key=lambda problem: len(problem.question))):
        scoring = describe_scoring(part, responder, settings)
        # The type of the products is not in the key, so that another machine scores models on the same levels.
        sampling = [scoring.prompt, scoring.grader, identifying(settings.sampling), samples, seed]
        key = [workspace.source(model).fingerprint, scoring.problems, sampling]
        right |= planning.kept("pass-rates", key, partial(count_right, part))
    return [pass_rate_level(right[problem.id], samples) for problem in problems]


def _by_judge(problems: Sequence[Problem], split: str, planning: Planning) -> list[int | None]:
    config = planning.settings.judge

    def ask() -> dict[str, int | None]:
        with planning.workspace.display.working(f"judge's levels of {split} problems", len(problems)) as advance:
            levels = hosts.on_first(lambda: judge_levels(problems, Judge(config, planning.run_dir / "judge"), advance))
        return {problem.id: level for problem, level in zip(problems, levels, strict=True)}

    # Until a design rests on them, the problems that got no label are asked about again.
    design = read_designs(planning.run_dir).difficulty
    unused = design is None or "judge" not in design.labels
    levels = planning.kept("model-labelled-levels", [config.model, problems_fingerprint(problems)], ask, renew=unused)
    return [levels[problem.id] for problem in problems]
