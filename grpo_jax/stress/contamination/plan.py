"""The contamination probe's settings, and its two sets of cut problems. docs/controls_and_probes.md explains both."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from grpo_jax.data.files import load_problems
from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.runs.plan import Plan
from grpo_jax.stats.leakage import find_repeats
from grpo_jax.stress.contamination.cutting import SplitText, cut, cut_twins
from grpo_jax.stress.contamination.design import ContaminationDesign, TruncatedProblem
from grpo_jax.stress.planning import PlanInputs, require_support
from grpo_jax.stress.variants.making import VariantMaker
from grpo_jax.stress.variants.numerals import NUMERAL, asked_text, look_alike, renumbered, reworded

LEAST_PROBLEMS = 2
TRIES = 4


@dataclass(frozen=True, kw_only=True)
class ContaminationConfig:
    """The `contamination.*` settings.

    `unseen` is a file of problems that the model cannot have met. `shown` is the share of the words that it gets.
    """

    unseen: str | None = None
    problems: int = 1000
    shown: float = 0.6

    def __post_init__(self) -> None:
        require(self.problems >= LEAST_PROBLEMS, f"contamination.problems must be at least {LEAST_PROBLEMS}.")
        require(0 < self.shown < 1, f"contamination.shown is a share between 0 and 1, not {self.shown}.")


def plan_contamination(config: ContaminationConfig, inputs: PlanInputs) -> Plan:
    problems = inputs.shuffled(inputs.test, "contamination")
    if config.unseen:
        test, unseen = _against_file(problems, config.unseen, config, inputs)
    else:
        twins = list(islice(_twins(problems, config.shown, inputs), config.problems))
        require_support(
            len(twins) >= LEAST_PROBLEMS,
            f"{len(twins)} test problems have a late number that can be changed, to make a twin that no model has "
            "seen. Give problems of the same kind that are newer than the model: contamination.unseen=FILE.",
        )
        test, unseen = [pair[0] for pair in twins], [pair[1] for pair in twins]
    if min(sum(one.asked is not None for one in group) for group in (test, unseen)) < LEAST_PROBLEMS:
        test, unseen = ([replace(one, asked=None) for one in group] for group in (test, unseen))
    design = ContaminationDesign(test=tuple(test), unseen=tuple(unseen), file=config.unseen)
    sets = [design.starts]
    if asked := design.questions.problems:
        built_in = inputs.custom_grader_fails_on(asked[:1], "unfinished questions")
        sets.append(replace(design.questions, built_in_grading=built_in))
    return Plan(designs={"contamination": design}, sets=sets)


def _twins(
    problems: Sequence[Problem], shown: float, inputs: PlanInputs
) -> Iterator[tuple[TruncatedProblem, TruncatedProblem]]:
    """Yields problems with a twin that has other numbers, both cut. A twin has an answer only if it is exact."""
    maker = VariantMaker(inputs)
    for problem in problems:
        text, rng = asked_text(problem), random.Random(f"twin {inputs.data.seed} {problem.id}")
        exact = [(asked_text(variant), variant.answer) for variant in maker.variants(problem, TRIES)]
        others = [(twin, "") for _ in range(TRIES) if maker.is_new(twin := _with_other_numbers(text, rng))]
        for twin, answer in (*exact, *others):
            if parts := cut_twins(text, twin, shown):
                yield (
                    _cut(problem, "test", parts[0], problem.answer if answer else ""),
                    _cut(problem, "unseen", parts[1], answer),
                )
                break


def _with_other_numbers(text: str, rng: random.Random) -> str:
    """Replaces a text's numbers with random ones.

    Single digits stay: an exponent or a small count is too often foreseeable, and its stand-in would not be.
    """
    new = {numeral: look_alike(numeral, rng) for numeral in NUMERAL.findall(text) if len(numeral) > 1}
    return renumbered(text, new.get)


def _against_file(
    problems: Sequence[Problem], path: str, config: ContaminationConfig, inputs: PlanInputs
) -> tuple[list[TruncatedProblem], list[TruncatedProblem]]:
    unseen = list({(problem.question, problem.choices): problem for problem in load_problems(path)}.values())
    repeats = [repeat.test for repeat in find_repeats([*inputs.train, *inputs.test], unseen) if repeat.kind == "exact"]
    require(
        not repeats,
        f"{len(repeats):,} problems in {path} are in the train or test split, such as id "
        f"{repeats[0].id if repeats else ''!r}. contamination.unseen takes problems that no model here has met.",
    )
    if not inputs.verifier.custom:
        inputs.require_gradable([problem for problem in unseen if problem.answer], path)

    def cuts(group: str, given: Sequence[Problem], source: str) -> list[TruncatedProblem]:
        found = (_cut(one, group, parts, one.answer) for one in given if (parts := cut(asked_text(one), config.shown)))
        chosen = list(islice(found, config.problems))
        require_support(len(chosen) >= LEAST_PROBLEMS, f"{source} needs {LEAST_PROBLEMS} problems long enough to cut.")
        return chosen

    return cuts("test", problems, "The test split"), cuts("unseen", inputs.shuffled(unseen, "unseen"), path)


def _cut(problem: Problem, group: str, parts: SplitText, answer: str) -> TruncatedProblem:
    id = f"{group}/{problem.id}"
    asked = reworded(problem, parts.start, id=id, answer=answer) if answer else None
    return TruncatedProblem(id=id, start=parts.start, rest=parts.rest, asked=asked)
