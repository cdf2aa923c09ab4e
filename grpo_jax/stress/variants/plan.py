"""The variants probe's settings, and its problems. docs/controls_and_probes.md explains both."""

from dataclasses import dataclass, replace
from itertools import islice

from grpo_jax.data.columns import stored_row
from grpo_jax.errors import require
from grpo_jax.runs.plan import Plan
from grpo_jax.stress.planning import PlanInputs, require_support
from grpo_jax.stress.variants.design import NAME, ProblemWithVariants, VariantsDesign
from grpo_jax.stress.variants.files import read_variants
from grpo_jax.stress.variants.making import VariantMaker

LEAST_PROBLEMS = 2


@dataclass(frozen=True, kw_only=True)
class VariantsConfig:
    """The `variants.*` settings.

    Without a `file`, up to `each` variants are generated for each of up to `problems` test problems.
    """

    file: str | None = None
    problems: int = 1000
    each: int = 4

    def __post_init__(self) -> None:
        require(self.problems >= LEAST_PROBLEMS, f"variants.problems must be at least {LEAST_PROBLEMS}.")
        require(self.each >= 1, "variants.each must be at least 1.")


def plan_variants(config: VariantsConfig, inputs: PlanInputs) -> Plan:
    families = _from_file(config.file, inputs) if config.file else _generated(config, inputs)
    design = VariantsDesign(families=tuple(families), file=config.file)
    built_in = not config.file and inputs.custom_grader_fails_on(families[0].variants, "variants")
    rows = [
        stored_row(replace(variant, columns=variant.columns | {"original_id": family.original.id}))
        for family in families
        for variant in family.variants
    ]
    scored = replace(design.scored, built_in_grading=built_in)
    return Plan(designs={NAME: design}, sets=[scored], files={"variants-all": rows})


def _generated(config: VariantsConfig, inputs: PlanInputs) -> list[ProblemWithVariants]:
    maker = VariantMaker(inputs)
    # A variant has no columns, so its original must be graded without them too.
    made = (
        ProblemWithVariants(original=replace(problem, solution="", columns={}), variants=tuple(variants))
        for problem in inputs.shuffled(inputs.test, "variants")
        if (variants := maker.variants(problem, config.each))
    )
    families = list(islice(made, config.problems))
    require_support(
        len(families) >= LEAST_PROBLEMS,
        f"Variants with exact answers could be made of {len(families)} test problems. That takes a bare calculation, "
        "or a solution with GSM8K's calculator notes. Give your own as variants.file=FILE.",
    )
    return families


def _from_file(path: str, inputs: PlanInputs) -> list[ProblemWithVariants]:
    found = read_variants(path, inputs.test, inputs.notes)
    require_support(len(found) >= LEAST_PROBLEMS, f"{path} has variants of one test problem. An interval needs two.")
    inputs.require_gradable([variant for variants in found.values() for variant in variants], path)
    return [ProblemWithVariants(original=original, variants=tuple(variants)) for original, variants in found.items()]
