"""The counterfactual test: pairs from the generator, the user's file or the judge, and the SFT control."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from pydantic import TypeAdapter

from grpo_jax.data.splits import Splits
from grpo_jax.grading.judge.client import Judge
from grpo_jax.runs.designs import CounterfactualDesign
from grpo_jax.runs.store import problems_fingerprint, read_designs
from grpo_jax.runtime import hosts
from grpo_jax.stress.counterfactual.generator import generate_pairs
from grpo_jax.stress.counterfactual.pair import Pair
from grpo_jax.stress.counterfactual.pair_files import check_pairs, pair_rows, read_pairs
from grpo_jax.stress.counterfactual.pair_scoring import twins
from grpo_jax.stress.counterfactual.rewrites import rewrite_pairs
from grpo_jax.stress.planning import Outline, Planned, Planning, require_support
from grpo_jax.stress.settings import LEAST_PAIRS
from grpo_jax.study.checks import check_scorable, takes_solutions
from grpo_jax.study.settings import Settings


def outline(planning: Planning) -> Outline:
    config = planning.settings.counterfactual
    if not config.rewrite:
        return Outline(pairs=len(plan(planning).design.pairs))
    count = min(config.pairs, len(planning.test))
    return Outline(pairs=count, work=[f"The judge rewrites {count:,} problems and solves each several times."])


def plan(planning: Planning) -> Planned[CounterfactualDesign]:
    config, seed = planning.settings.counterfactual, planning.settings.data.seed
    if config.rewrite:
        pairs = _rewritten(planning)
    elif config.file:
        pairs = read_pairs(config.file)
        check_pairs(pairs, planning.workspace.grader)
        require_support(len(pairs) >= LEAST_PAIRS, f"{config.file} has one pair. An interval needs {LEAST_PAIRS}.")
    else:
        pairs = generate_pairs(count=config.pairs, families=config.families, levels=config.levels, seed=seed)
    if model := planning.settings.model.path:
        responder, context = planning.workspace.responder(model), planning.workspace.source(model).architecture.context
        check_scorable(twins(pairs), responder, planning.settings.sampling.max_new_tokens, context)
    return Planned(design=CounterfactualDesign(pairs=tuple(pairs)), files={"pairs": pair_rows(pairs)})


def with_control_targets(settings: Settings, splits: Splits) -> Settings:
    """An SFT arm that is only there as the control learns bare answers where worked solutions cannot be had."""
    if not settings.adds_sft_control or settings.sft.targets != "solutions":
        return settings
    if not takes_solutions(settings.prompt):
        cause = "the prompt leaves no room for a worked solution"
    elif 2 * sum(bool(problem.solution.strip()) for problem in splits.train) < len(splits.train):
        cause = "most train problems have no worked solution"
    else:
        return settings
    splits.notes.append(f"The SFT control learns answers alone (sft.targets=answers), as {cause}.")
    return replace(settings, sft=replace(settings.sft, targets="answers"))


def _rewritten(planning: Planning) -> Sequence[Pair]:
    config, judge = planning.settings.counterfactual, planning.settings.judge
    problems = planning.draw(planning.test, config.pairs, "rewrites")

    def rewrite() -> list[dict]:
        client, grader = Judge(judge, planning.run_dir / "judge"), planning.workspace.grader
        with planning.workspace.display.working("judge's rewrites", len(problems)) as advance:
            ask = partial(rewrite_pairs, problems, client, grader, solutions=config.solutions, on_done=advance)
            pairs = hosts.on_first(ask)
        return [asdict(pair) for pair in pairs]

    key = [judge.model, problems_fingerprint(problems), config.solutions]
    design = read_designs(planning.run_dir).counterfactual
    unused = design is None or design.pairs[0].origin != "model-written"
    pairs = TypeAdapter(list[Pair]).validate_python(planning.kept("model-written-pairs", key, rewrite, renew=unused))
    kept = f"Of the judge's rewrites of {len(problems):,} test problems, {len(pairs):,} passed the checks"
    require_support(len(pairs) >= LEAST_PAIRS, f"{kept}. Raise counterfactual.pairs, or use a stronger judge.")
    planning.notes.append(f"{kept}. They are model-written, by {judge.model}.")
    return pairs
