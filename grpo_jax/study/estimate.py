"""What a study will take, as a table: its arms, their problems and steps, and the most tokens that they can need."""

from collections.abc import Sequence

from rich import box
from rich.table import Table

from grpo_jax.stress.suite import Outlines
from grpo_jax.study.plan import Arm
from grpo_jax.study.workspace import Workspace
from grpo_jax.training.sft import written_targets

CAPTION = "Problems and steps are for one seed. Tokens are the most that all seeds can complete, prompts left out."


def print_estimate(arms: Sequence[Arm], test_problems: int, outlines: Outlines, workspace: Workspace) -> None:
    table = Table("Arm", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Seeds", "Problems", "Steps", "Training\ntokens", "Scoring\ntokens"):
        table.add_column(heading, justify="right", no_wrap=True)
    steps = training = scoring = 0
    for entry, arm in {arm.entry: arm for arm in arms}.items():
        seeds, own_steps = len(entry.seeds), arm.training.steps if arm.training else 0
        trained = seeds * _training_tokens(arm, workspace)
        scored = seeds * _scoring_tokens(arm, test_problems, outlines.pairs, workspace)
        problems = len(arm.training.problems) if arm.training else 0
        table.add_row(entry.name, *_cells(seeds, problems, own_steps, trained, scored))
        steps, training, scoring = steps + seeds * own_steps, training + trained, scoring + scored
    table.add_section()
    table.add_row("all seeds", *_cells(len(arms), 0, steps, training, scoring))
    display = workspace.display
    display.console.print(table)
    display.say(CAPTION, "dim")
    pairs = f", and {outlines.pairs:,} counterfactual pairs" if outlines.pairs else ""
    display.say(f"Scoring is on {test_problems:,} test problems{pairs}.")
    for line in (line for outline in outlines.tests.values() for line in outline.work):
        display.say(line)


def _training_tokens(arm: Arm, workspace: Workspace) -> int:
    if arm.training is None:
        return 0
    settings, problems = workspace.settings, arm.training.problems
    prompts, longest = arm.training.steps * arm.training.train.prompts_per_step, settings.sampling.max_new_tokens
    if arm.training.algorithm == "grpo":
        return prompts * arm.training.algo.group_size * (1 + arm.training.algo.resampling_rounds) * longest
    if settings.sft.targets == "sampled":
        return (len(problems) * settings.sft.samples + prompts) * longest
    responder = workspace.responder(arm.model)
    targets = written_targets(problems, settings.sft, responder).values()
    lengths = sorted((len(responder.tokenizer.encode_text(target)) + 1 for target in targets), reverse=True)
    epochs, rest = divmod(prompts, len(lengths))
    return epochs * sum(lengths) + sum(lengths[:rest])


def _scoring_tokens(arm: Arm, test_problems: int, pairs: int, workspace: Workspace) -> int:
    settings = workspace.settings
    times = min(settings.evaluation.curve_points, arm.training.steps) if arm.training and arm.training.has_curve else 1
    problems = times * test_problems + 2 * pairs * arm.takes_pairs
    return problems * settings.evaluation.samples * settings.sampling.max_new_tokens


def _cells(*counts: int) -> list[str]:
    return [f"{count:,}" if count else "" for count in counts]
