"""A plan before paying: what a study will take in time, disk and money, and whether it can reach a verdict."""

from itertools import takewhile
from statistics import fmean

from grpo_jax.reporting.text import duration
from grpo_jax.runtime.storage import in_units, locate
from grpo_jax.stats.arms import load_run
from grpo_jax.study import capacity, power_forecast
from grpo_jax.study.display import ProgressDisplay
from grpo_jax.study.estimate import scored_responses
from grpo_jax.study.plan import Plan
from grpo_jax.study.scoring import Evaluator
from grpo_jax.study.settings import Settings
from grpo_jax.study.task import Task
from grpo_jax.study.time_estimate import SecondsRange, reckoned_pace, timed_pace

PROMPTS_MEASURED = 200
# A record's fields, and a token of its response. A trained arm stores each record twice.
RECORD_BYTES, TOKEN_BYTES = 200, 4


def print_plan(plan: Plan, settings: Settings, task: Task, evaluator: Evaluator, display: ProgressDisplay) -> None:
    model, loader, test = plan.arms[0].model, evaluator.loader, plan.splits.test
    generator = loader.generator(model)
    prompts = [generator.encode(problem) for problem in test[:: 1 + len(test) // PROMPTS_MEASURED]]
    # What all prompts begin with is computed once.
    shared = list(takewhile(lambda tokens: len(set(tokens)) == 1 < len(tokens), zip(*prompts, strict=False)))
    prompt_tokens = fmean(map(len, prompts)) - len(shared)
    pace = reckoned_pace(settings, loader.hardware, loader.source(model).architecture.matrix_parameters, prompt_tokens)
    pilot, earlier = None, locate(settings.plan.pilot or settings.run_dir)
    if settings.plan.pilot:
        pilot = load_run(earlier)
    if (earlier / "run.json").exists():
        pace = timed_pace(pace, settings, earlier)

    seconds, responses = SecondsRange(), 0
    for arm in plan.arms:
        scored = scored_responses(arm, plan, settings.evaluation.curve_points, evaluator.samples)
        trained = arm.training
        seconds += pace.arm(trained.algorithm, trained.steps, scored) if trained else pace.response * scored
        responses += scored
    steps = [arm.training.steps for arm in plan.arms if arm.training]
    checkpoints = capacity.checkpoint_bytes(steps, model, loader, settings)
    records = 2 * responses * (RECORD_BYTES + TOKEN_BYTES * settings.sampling.max_new_tokens)

    source = f"from the steps timed in {pace.timed_in}" if pace.timed_in else f"for {loader.hardware}"
    estimate = "" if seconds.low == seconds.high else "an estimate, "
    display.say(f"Time: {_between(duration(seconds.low), duration(seconds.high))} ({estimate}{source}).")
    if price := settings.plan.price:
        low, high = (f"{price * time / 3600:,.2f}" for time in (seconds.low, seconds.high))
        display.say(f"Cost: {_between(low, high)} ({estimate}at {price:g} an hour).")
    display.say(f"Disk: {in_units(checkpoints)} of checkpoints, and at most {in_units(records)} of records.")
    if steps and settings.study.has_verdict:
        size = settings.data.test_size
        larger = (
            [times * size for times in (2, 4, 8) if task.has_test_problems(settings.data, times * size)] if size else []
        )
        for line in power_forecast.lines(plan, settings, pilot, pace, larger):
            display.say(line)
        if (locate(settings.run_dir) / "run.json").exists():
            display.say(f"{settings.run_dir} holds a run. Any change but more seeds or steps needs a new run_dir.")


def _between(low: str, high: str) -> str:
    return f"about {low}" if low == high else f"{low} to {high}"
