"""A plan before paying: its jobs, what they will take in time, disk and money, and whether they can reach a verdict."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from statistics import fmean

from rich import box
from rich.table import Table

from grpo_jax.data.problem import Problem
from grpo_jax.reporting.text import duration
from grpo_jax.runs.plan import Job, Plan
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime.storage import in_units
from grpo_jax.sources.loader import ModelLoader, is_local
from grpo_jax.stats.arms import load_run
from grpo_jax.study import power_forecast
from grpo_jax.study.evaluator import Evaluator
from grpo_jax.study.settings import Settings
from grpo_jax.study.task import UserInputs
from grpo_jax.study.time_estimate import SecondsRange, TimeEstimate, estimate_from_flops, estimate_from_run
from grpo_jax.training import capacity
from grpo_jax.training.sft import written_targets

CAPTION = "Problems and steps are for one seed. Tokens are the most that all seeds can complete, prompts left out."
PROMPTS_MEASURED = 200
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
        scored = seeds * _scored_responses(job, plan, test, settings) * settings.sampling.max_new_tokens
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


def print_forecast(
    plan: Plan,
    jobs: Sequence[Job],
    test: Sequence[Problem],
    settings: Settings,
    task: UserInputs,
    evaluator: Evaluator,
    loader: ModelLoader,
) -> None:
    """Prints the time, cost and disk that the jobs will take on these devices, and their chance of a verdict."""
    display, model = evaluator.display, evaluator.local
    if model is None:
        return
    generator = model.generator(evaluator.verifier)
    prompts = [generator.encode(problem) for problem in test[:: 1 + len(test) // PROMPTS_MEASURED]]
    # What all prompts begin with is computed once.
    shared = list(takewhile(lambda tokens: len(set(tokens)) == 1 < len(tokens), zip(*prompts, strict=False)))
    prompt_tokens = fmean(map(len, prompts)) - len(shared)
    earlier = RunDir.at(settings.plan.pilot or settings.run_dir)
    pilot = load_run(earlier.path) if settings.plan.pilot else None

    def times_of(job: Job) -> TimeEstimate:
        own, parameters = settings.of_job(job), loader.files(job.model).architecture.matrix_parameters
        times = estimate_from_flops(own, model.hardware, parameters, prompt_tokens)
        return estimate_from_run(times, own, earlier) if earlier.exists else times

    # A model that runs elsewhere is priced as a local one.
    by_arm = {entry: times_of(job) for entry, job in {job.entry: job for job in jobs if is_local(job.model)}.items()}
    times = next(iter(by_arm.values()))
    seconds, responses = SecondsRange(), 0
    for job in jobs:
        scored, own = _scored_responses(job, plan, test, settings), by_arm.get(job.entry, times)
        seconds += own.arm(job.training.algorithm, job.steps, scored) if job.training else own.response * scored
        responses += scored
    steps = [job.steps for job in jobs if job.training]
    checkpoints = checkpoint_bytes(jobs, settings, loader)
    records = 2 * responses * (RECORD_BYTES + TOKEN_BYTES * settings.sampling.max_new_tokens)

    source = f"from the steps timed in {times.timed_in}" if times.timed_in else f"for {model.hardware}"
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
        for line in power_forecast.lines(jobs, test, settings, pilot, times, larger):
            display.say(line)
        if RunDir.at(settings.run_dir).exists:
            display.say(f"{settings.run_dir} holds a run. Any change but more seeds or steps needs a new run_dir.")


def checkpoint_bytes(jobs: Sequence[Job], settings: Settings, loader: ModelLoader) -> int:
    """Returns the most bytes of checkpoints that these jobs hold at once."""
    by_size = defaultdict[tuple[str, int | None], list[Job]](list)
    for job in jobs:
        if job.training:
            by_size[job.model, settings.of_job(job).lora.rank].append(job)
    sizes = [
        capacity.checkpoint_bytes([job.steps for job in alike], loader.files(model), settings.of_job(alike[0]))
        for (model, _), alike in by_size.items()
    ]
    return sum(sizes) if settings.checkpoint.keep_finished else max(sizes, default=0)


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


def _scored_responses(job: Job, plan: Plan, test: Sequence[Problem], settings: Settings) -> int:
    config = settings.of_job(job).evaluation
    sets = [each for each in plan.sets if each.takes(job.entry)]
    on_sets = sum(len(each.problems) * (each.generation.samples or config.samples) for each in sets)
    return min(config.curve_points, job.steps or 1) * len(test) * config.samples + on_sets


def _cells(*counts: int) -> list[str]:
    return [f"{count:,}" if count else "" for count in counts]


def _between(low: str, high: str) -> str:
    return f"about {low}" if low == high else f"{low} to {high}"
