"""What a study will take, as a table: its arms, their problems and steps, and the most tokens that they can need."""

from rich import box
from rich.table import Table

from grpo_jax.study.display import ProgressDisplay
from grpo_jax.study.loader import ModelLoader
from grpo_jax.study.plan import Arm, Plan
from grpo_jax.study.scoring import Evaluator
from grpo_jax.training.sft import written_targets

CAPTION = "Problems and steps are for one seed. Tokens are the most that all seeds can complete, prompts left out."


def print_estimate(plan: Plan, evaluator: Evaluator, curve_points: int, display: ProgressDisplay) -> None:
    arms, test_problems = plan.arms, len(plan.splits.test)
    table = Table("Arm", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Seeds", "Problems", "Steps", "Training\ntokens", "Scoring\ntokens"):
        table.add_column(heading, justify="right", no_wrap=True)
    longest, steps, training, scoring = evaluator.decoding.max_new_tokens, 0, 0, 0
    for entry, arm in {arm.entry: arm for arm in arms}.items():
        seeds, own_steps = len(entry.seeds), arm.training.steps if arm.training else 0
        trained = seeds * _training_tokens(arm, longest, evaluator.loader)
        scored = seeds * scored_responses(arm, plan, curve_points, evaluator.samples) * longest
        problems = len(arm.training.problems) if arm.training else 0
        table.add_row(entry.name, *_cells(seeds, problems, own_steps, trained, scored))
        steps, training, scoring = steps + seeds * own_steps, training + trained, scoring + scored
    table.add_section()
    table.add_row("all seeds", *_cells(len(arms), 0, steps, training, scoring))
    display.console.print(table)
    display.say(CAPTION, "dim")
    sets = "".join(f", and {len(each.problems):,} more in the {each.title}" for each in plan.sets)
    display.say(f"Scoring is on {test_problems:,} test problems{sets}.")
    for line in (line for draft in plan.stress.drafts.values() for line in draft.work):
        display.say(line)


def _training_tokens(arm: Arm, longest: int, loader: ModelLoader) -> int:
    if arm.training is None:
        return 0
    sft, problems = arm.training.sft, arm.training.problems
    prompts = arm.training.steps * arm.training.train.prompts_per_step
    if arm.training.algorithm == "grpo":
        return prompts * arm.training.algo.group_size * (1 + arm.training.algo.resampling_rounds) * longest
    if sft.targets == "sampled":
        return (len(problems) * sft.samples + prompts) * longest
    generator = loader.generator(arm.model)
    targets = written_targets(problems, sft, generator).values()
    lengths = sorted((len(generator.tokenizer.encode_text(target)) + 1 for target in targets), reverse=True)
    epochs, rest = divmod(prompts, len(lengths))
    return epochs * sum(lengths) + sum(lengths[:rest])


def scored_responses(arm: Arm, plan: Plan, curve_points: int, samples: int) -> int:
    times = min(curve_points, arm.training.steps) if arm.training and arm.training.has_curve else 1
    on_sets = [len(each.problems) * (each.asking.samples or samples) for each in plan.sets if each.takes(arm.entry)]
    return times * len(plan.splits.test) * samples + sum(on_sets)


def _cells(*counts: int) -> list[str]:
    return [f"{count:,}" if count else "" for count in counts]
