"""The counterfactual test's plan: pairs from the generator, the user's file or the judge, and the SFT control."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from pydantic import TypeAdapter

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.runs.identity import problems_fingerprint
from grpo_jax.runs.plan import Arm, Plan
from grpo_jax.stress.counterfactual.design import NAME, CounterfactualDesign, twin_set
from grpo_jax.stress.counterfactual.generator import FAMILIES, LEVELS, generate_pairs
from grpo_jax.stress.counterfactual.pair import CounterfactualPair
from grpo_jax.stress.counterfactual.pair_files import check_pairs, pair_rows, read_pairs
from grpo_jax.stress.counterfactual.rewrites import rewrite_pairs
from grpo_jax.stress.planning import PlanInputs, require_support

LEAST_PAIRS = 2


@dataclass(frozen=True, kw_only=True)
class CounterfactualConfig:
    """The `counterfactual.*` settings.

    Pairs are generated, unless they are read from `file` or the judge is to `rewrite` test problems.
    """

    file: str | None = None
    rewrite: bool = False
    pairs: int = 500
    families: tuple[str, ...] = tuple(FAMILIES)
    levels: tuple[int, ...] = tuple(LEVELS)
    solutions: int = 3
    sft_control: bool = True

    def __post_init__(self) -> None:
        require(not (self.file and self.rewrite), "Give counterfactual.file or counterfactual.rewrite=true, not both.")
        require(self.pairs >= LEAST_PAIRS, f"counterfactual.pairs must be at least {LEAST_PAIRS}.")
        require(self.solutions >= 2, "counterfactual.solutions must be at least 2, for them to agree.")


def plan_counterfactual(config: CounterfactualConfig, inputs: PlanInputs) -> Plan:
    has_targets = any(problem.answer or problem.solution for problem in inputs.train) or not inputs.train
    control = [Arm(role="standard", name="standard", algorithm="sft")] if config.sft_control and has_targets else []
    if config.sft_control and not has_targets:
        inputs.notes.append("The counterfactual test has no SFT control: the problems have no answers to teach.")
    if any(problem.chat_template_kwargs for problem in inputs.test):
        inputs.notes.append(
            "The counterfactual pairs are new rows, so they get prompt.chat_template_kwargs and not your column."
        )

    def on(pairs: Sequence[CounterfactualPair]) -> Plan:
        design = CounterfactualDesign(pairs=tuple(pairs))
        twins = replace(design.twins, built_in_grading=_needs_built_in_grader(pairs, inputs))
        return Plan(designs={NAME: design}, arms=control, sets=[twins], files={f"{NAME}-pairs": pair_rows(pairs)})

    if config.rewrite:
        require(inputs.judge.configured, "Rewrites from the judge need its endpoint: set judge.url and judge.model.")
        require_support(all(problem.answer for problem in inputs.test), "Rewrites need test problems with answers.")
        problems = inputs.draw(inputs.test, config.pairs, "rewrites")
        if inputs.draft:
            pending = f"The judge rewrites {len(problems):,} problems and solves each several times."
            return Plan(arms=control, sets=[twin_set(2 * problems, {})], pending=[pending])
        return on(_rewritten(problems, config.solutions, inputs))
    if config.file:
        pairs = read_pairs(config.file)
        check_pairs(pairs, inputs.verifier.built_in)
        require_support(len(pairs) >= LEAST_PAIRS, f"{config.file} has one pair. An interval needs {LEAST_PAIRS}.")
        return on(pairs)
    return on(generate_pairs(count=config.pairs, families=config.families, levels=config.levels, seed=inputs.data.seed))


def _needs_built_in_grader(pairs: Sequence[CounterfactualPair], inputs: PlanInputs) -> bool:
    """Whether the user's grader cannot score the twins, which have an answer and none of the user's columns."""
    if inputs.verifier.custom is None:
        return False
    twins = [pairs[0].changed, pairs[0].ordinary]
    if not any(problem.answer for problem in inputs.test):
        cause = "your problems have none"
    elif inputs.verifier.grader_fails_on(twins):
        cause = "your grader fails on them"
    else:
        return False
    inputs.notes.append(f"The built-in grader scores the counterfactual pairs: they go by their answers, and {cause}.")
    return True


def _rewritten(
    problems: Sequence[Problem], solutions: int, inputs: PlanInputs[CounterfactualDesign]
) -> list[CounterfactualPair]:
    def rewrite() -> list[dict]:
        with inputs.progress.working("judge's rewrites", len(problems)) as advance:
            pairs = inputs.with_judge(
                lambda judge: rewrite_pairs(
                    problems, judge, inputs.verifier.built_in, solutions=solutions, on_done=advance
                )
            )
        return [asdict(pair) for pair in pairs]

    key = [inputs.judge.model, problems_fingerprint(problems), solutions]
    design = inputs.stored_design()
    unused = design is None or design.pairs[0].origin != "model-written"
    pairs = TypeAdapter(list[CounterfactualPair]).validate_python(
        inputs.cached("model-written-pairs", [key], rewrite, renew=unused)
    )
    kept = f"Of the judge's rewrites of {len(problems):,} test problems, {len(pairs):,} passed the checks"
    require_support(len(pairs) >= LEAST_PAIRS, f"{kept}. Raise counterfactual.pairs, or use a stronger judge.")
    inputs.notes.append(f"{kept}. They are model-written, by {inputs.judge.model}.")
    return pairs
