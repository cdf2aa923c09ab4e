"""A plan before paying: its jobs, what they will take in time, disk and money, and whether they can reach a verdict."""

from collections import defaultdict
from collections.abc import Sequence

from rich import box
from rich.table import Table

from grpo_jax.data.problem import Problem
from grpo_jax.reporting.text import duration
from grpo_jax.runs.plan import Job, Plan
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime.storage import in_units
from grpo_jax.sources.loader import ModelLoader
from grpo_jax.stats.arms import load_run
from grpo_jax.study import power_forecast
from grpo_jax.study.evaluator import Evaluator
from grpo_jax.study.schedule import Schedule, Scheduler, scored_responses
from grpo_jax.study.settings import Settings
from grpo_jax.study.task import UserInputs
from grpo_jax.study.time_estimate import TimeEstimate, assumed_reply_tokens
from grpo_jax.training import capacity
from grpo_jax.training.display import ProgressDisplay
from grpo_jax.training.sft import written_targets

CAPTION = "Problems and steps are for one seed. Tokens are the most that all seeds can complete, prompts left out."
# A record's fields, and a token of its response. A trained arm stores each record twice.
RECORD_BYTES, TOKEN_BYTES = 200, 4


def print_jobs(
    plan: Plan, jobs: Sequence[Job], test: Sequence[Problem], settings: Settings, evaluator: Evaluator
) -> None:
    """Prints a table of the arms, their problems and steps, and the most tokens that they can need."""
    display, table = evaluator.display, Table("Arm", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Seeds", "Problems", "Steps", "Training\ntokens", "Scoring\ntokens"):
        table.add_column(heading, justify="right", no_wrap=True)
    steps, training, scoring = 0, 0, 0
    for entry, job in {job.entry: job for job in jobs}.items():
        seeds, problems = len(entry.seeds), len(job.training.problems) if job.training else 0
        trained = seeds * _training_tokens(job, settings, evaluator)
        scored = seeds * scored_responses(job, plan, test, settings) * settings.sampling.max_new_tokens
        table.add_row(entry.name, *_cells(seeds, problems, job.steps, trained, scored))
        steps, training, scoring = steps + seeds * job.steps, training + trained, scoring + scored
    table.add_section()
    table.add_row("all seeds", *_cells(len(jobs), 0, steps, training, scoring))
    display.console.print(table)
    display.say(CAPTION, "dim")
    sets = "".join(f", and {len(each.problems):,} more in the {each.title}" for each in plan.sets)
    display.say(f"Scoring is on {len(test):,} test problems{sets}.")
    for line in plan.pending:
        display.say(line)


def print_schedule(schedule: Schedule, display: ProgressDisplay) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Job", "Arm", "Seed", "Devices", "Time"):
        table.add_column(heading, justify="left" if heading == "Arm" else "right", no_wrap=heading != "Arm")
    for job in schedule.jobs:
        table.add_row(str(job.number), job.arm, str(job.seed), str(job.devices), duration(job.seconds))
    display.console.print(table)


def timed_run(settings: Settings) -> RunDir:
    """Returns the folder whose timings, if it has any, take the place of the estimates."""
    return RunDir.at(settings.plan.pilot or settings.run_dir)


def print_time(
    scheduler: Scheduler, schedule: Schedule, jobs: Sequence[Job], settings: Settings, evaluator: Evaluator
) -> None:
    """Prints each job's devices and time, and the whole study's time, device-hours and cost."""
    assert evaluator.local
    display, hardware, earlier = evaluator.display, evaluator.local.hardware, timed_run(settings)
    schedule = scheduler.with_timings(schedule, earlier)
    print_schedule(schedule, display)
    source = f"an estimate for {hardware}, with replies of {assumed_reply_tokens(settings):,} tokens"
    if any(scheduler.times(job, one.devices, earlier).timed_in for job, one in zip(jobs, schedule.jobs, strict=True)):
        source = f"from the steps timed in {earlier}"
    together = f", {schedule.at_once} jobs at once" * (schedule.at_once > 1)
    display.say(f"Time: about {duration(schedule.seconds)}{together} ({source}).")
    if not hardware.on_cpu:
        display.say(f"{hardware.platform.upper()}-hours: {schedule.device_hours:,.1f} in the jobs.")
    if price := settings.plan.price:
        # On a cluster, where the jobs have devices of their own, only those are paid for.
        is_rented = schedule.devices == hardware.mesh.size or hardware.on_cpu
        hours = schedule.seconds / 3600 if is_rented else schedule.device_hours / hardware.mesh.size
        display.say(f"Cost: about {price * hours:,.2f} (at {price:g} an hour).")


def print_forecast(
    plan: Plan,
    jobs: Sequence[Job],
    test: Sequence[Problem],
    settings: Settings,
    task: UserInputs,
    loader: ModelLoader,
    times: TimeEstimate,
    at_once: int,
    display: ProgressDisplay,
) -> None:
    """Prints the disk that the jobs will take, and their chance of a verdict."""
    pilot = load_run(timed_run(settings).path) if settings.plan.pilot else None
    responses = sum(scored_responses(job, plan, test, settings) for job in jobs)
    checkpoints = checkpoint_bytes(jobs, settings, loader, at_once)
    records = 2 * responses * (RECORD_BYTES + TOKEN_BYTES * settings.sampling.max_new_tokens)
    display.say(f"Disk: {in_units(checkpoints)} of checkpoints, and at most {in_units(records)} of records.")
    if any(job.training for job in jobs) and settings.study.has_verdict:
        size = settings.data.test_size
        larger = (
            [times * size for times in (2, 4, 8) if task.has_test_problems(settings.data, times * size)] if size else []
        )
        for line in power_forecast.lines(jobs, test, settings, pilot, times, larger):
            display.say(line)
        if RunDir.at(settings.run_dir).exists:
            display.say(f"{settings.run_dir} holds a run. Any change but more seeds or steps needs a new run_dir.")


def checkpoint_bytes(jobs: Sequence[Job], settings: Settings, loader: ModelLoader, at_once: int) -> int:
    """Returns the most bytes of checkpoints that these jobs hold, when `at_once` of them run together."""
    by_size = defaultdict[tuple[str, int | None], list[Job]](list)
    for job in jobs:
        if job.training:
            by_size[job.model, settings.of_job(job).lora.rank].append(job)
    sizes = [
        capacity.checkpoint_bytes([job.steps for job in alike], loader.files(model), settings.of_job(alike[0]), at_once)
        for (model, _), alike in by_size.items()
    ]
    return sum(sizes) if settings.checkpoint.keep_finished or at_once > 1 else max(sizes, default=0)


def _training_tokens(job: Job, settings: Settings, evaluator: Evaluator) -> int:
    if job.training is None or evaluator.local is None:
        return 0
    settings, problems = settings.of_job(job), job.training.problems
    prompts, longest = job.steps * settings.train.prompts_per_step, settings.sampling.max_new_tokens
    if job.training.algorithm == "grpo":
        return prompts * settings.algo.group_size * (1 + settings.algo.resampling_rounds) * longest
    if settings.sft.targets == "sampled":
        return (len(problems) * settings.sft.samples + prompts) * longest
    generator = evaluator.local.generator(evaluator.verifier)
    targets = written_targets(problems, settings.sft, generator).values()
    lengths = sorted((len(generator.tokenizer.encode_text(target)) + 1 for target in targets), reverse=True)
    epochs, rest = divmod(prompts, len(lengths))
    return epochs * sum(lengths) + sum(lengths[:rest])


def _cells(*counts: int) -> list[str]:
    return [f"{count:,}" if count else "" for count in counts]
