"""Each problem's difficulty level, from the data set, the base model's pass rate or the judge."""

import re
import zlib
from collections.abc import Callable, Sequence
from functools import partial

from grpo_jax.data.problem import Problem
from grpo_jax.errors import collect_missing_replies
from grpo_jax.grading.judge import Judge, quoted
from grpo_jax.runs.identity import problems_fingerprint
from grpo_jax.stress.difficulty.design import DifficultyDesign, LevelSource
from grpo_jax.stress.planning import PlanInputs, in_chunks

LEVELS = (1, 2, 3, 4, 5)
RUBRIC = """\
You rate how hard a problem is for a capable student of its subject. Rate the shortest sound way to the answer, and \
not the length of the text or the size of the numbers.

1. Direct: one recalled fact, or one operation that the problem spells out.
2. Routine: two or three steps of one standard method, and it is plain which method.
3. Multi-step: the solver must choose a method, or join two standard ideas over several steps.
4. Demanding: a step that is not obvious, careful cases, or a long chain of ideas from different topics.
5. Exceptional: several insights that are not obvious, or a specialist's knowledge; most strong students would fail."""
TASK = (
    "Do not solve it. Say in at most three sentences what solving it takes. "
    'Then end with a line of the form "Level: N", where N is one whole number from 1 to 5.'
)

_DECORATION = re.compile(r"[*_`#$\"]")
_VERDICT = re.compile(r"(?:\A|(?:^ *|[.!] +)(?:difficulty )?level *[:=]?\s*)([1-5])\.?\Z", re.I | re.M)
_STATED = re.compile(r"\blevel *[:=]\s*(\d+)|^ *level +(\d+)\W*$", re.I | re.M)


def find_levels(
    source: LevelSource, problems: Sequence[Problem], split: str, samples: int, inputs: PlanInputs
) -> dict[str, int]:
    """Returns the level of each problem that the source gives one, by id. A pass rate is taken over `samples`."""
    if source == "dataset":
        levels = [problem.level for problem in problems]
    elif source == "judge":
        levels = _by_judge(problems, split, inputs)
    else:
        levels = _by_pass_rate(problems, split, samples, inputs)
    return {problem.id: level for problem, level in zip(problems, levels, strict=True) if level is not None}


def pass_rate_level(right: int, samples: int) -> int:
    """Maps a count of right samples to one of five levels of about equal width. Level 1 is solved most often."""
    return len(LEVELS) - len(LEVELS) * right // (samples + 1)


def _by_pass_rate(problems: Sequence[Problem], split: str, samples: int, inputs: PlanInputs) -> list[int | None]:
    # No scoring run has this seed. Levels chosen by the very samples that are scored would bias the base's column.
    seed = zlib.crc32(f"pass rate {split} {inputs.data.seed}".encode())

    def count_right(part: Sequence[Problem]) -> dict[str, int]:
        rng_seed = [(seed, 0, zlib.crc32(problem.id.encode()), 2) for problem in part]
        with inputs.progress.working(f"pass rates of {split} problems", len(part) * samples) as advance:
            counts = inputs.base.count_right(part, rng_seed, samples, advance)
        return {problem.id: count for problem, count in zip(part, counts, strict=True)}

    def cached(part: Sequence[Problem]) -> dict[str, int]:
        return inputs.cached("pass-rates", inputs.base.sampling_keys(part, samples, seed), partial(count_right, part))

    parts = in_chunks(sorted(problems, key=lambda problem: len(problem.question)))
    right = {
        id: count
        for found in collect_missing_replies(partial(cached, part) for part in parts)
        for id, count in found.items()
    }
    return [pass_rate_level(right[problem.id], samples) for problem in problems]


def _by_judge(problems: Sequence[Problem], split: str, inputs: PlanInputs[DifficultyDesign]) -> list[int | None]:
    def ask() -> dict[str, int | None]:
        with inputs.progress.working(f"judge's levels of {split} problems", len(problems)) as advance:
            levels = inputs.with_judge(lambda judge: judge_levels(problems, judge, advance))
        return {problem.id: level for problem, level in zip(problems, levels, strict=True)}

    # Until a design rests on them, the problems that got no label are asked about again.
    design = inputs.stored_design()
    unused = design is None or "judge" not in design.labels
    key = [inputs.judge.model, problems_fingerprint(problems)]
    levels = inputs.cached("model-labelled-levels", [key], ask, renew=unused)
    return [levels[problem.id] for problem in problems]


def judge_levels(
    problems: Sequence[Problem], judge: Judge, on_label: Callable[[], None] = lambda: None
) -> list[int | None]:
    """Asks the judge for each problem's level, 1 to 5, or None if it gives none. `on_label` is called for either."""
    return judge.map(lambda p: judge.ask_until(read_level, RUBRIC, f"{quoted(p)} {TASK}"), problems, on_label)


def read_level(reply: str) -> int | None:
    """Parses the level that ends a reply, unless the reply also states another."""
    text = _DECORATION.sub("", reply).strip()
    verdict = _VERDICT.search(text)
    if verdict is None or any("".join(stated) != verdict[1] for stated in _STATED.findall(text)):
        return None
    return int(verdict[1])
