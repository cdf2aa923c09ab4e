"""Forecasts whether a study can reach a verdict, and the cheapest change that would. A dry run prints it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.reporting.published import published_gain
from grpo_jax.runs.plan import Job
from grpo_jax.runs.records import CROSSFIT, EXTERNAL
from grpo_jax.stats import audit, crossfit_audit
from grpo_jax.stats.advice import extend_seeds
from grpo_jax.stats.arms import StoredRun
from grpo_jax.stats.copies import distinct
from grpo_jax.stats.evidence import VerdictEvidence
from grpo_jax.stats.forecast import (
    PowerAssumptions,
    assumptions_from_pilot,
    chance_of_gap,
    chance_of_no_gap,
    forecast,
    with_samples,
)
from grpo_jax.stats.power import POWER
from grpo_jax.study.settings import Settings
from grpo_jax.study.size import StudySize
from grpo_jax.study.time_estimate import TimeEstimate

MOST_SEEDS, FEWEST_PROBLEMS = 20, 4
# Without a pilot or plan.gap, the chance of a gap is given for one of this many margins.
MARGINS_IN_A_GAP = 3


def lines(
    jobs: Sequence[Job],
    test: Sequence[Problem],
    settings: Settings,
    pilot: StoredRun | None,
    timing: TimeEstimate,
    larger_sizes: Sequence[int],
) -> Iterator[str]:
    """Yields the forecast for each algorithm. `larger_sizes` are values that data.test_size can take."""
    margins, problems = settings.report.margins, len(distinct(test))
    if problems < FEWEST_PROBLEMS:
        yield "There are too few test problems for any verdict."
        return
    for algorithm in settings.study.method_names:
        assumed, source = _assumptions(settings, pilot, algorithm)
        standard = next((job.training for job in jobs if job.entry.name == f"{algorithm}-standard"), None)
        train, copies = len(standard.problems) if standard else 0, len(test) / problems
        design = StudySize(settings=settings, train=train, test=problems, copies=copies)
        found, (fixed, flaws) = forecast(assumed, design.sample_size, margins), design.fixed_for_no_gap()
        yield (
            f"{algorithm.upper()}, {source}: accuracy goes from {assumed.base:.1%} to {assumed.trained:.1%}, runs have "
            f"an SD of {100 * assumed.seed_sd:.1f} points, and {assumed.disagreement:.0%} of answers differ between "
            "two runs."
        )
        if not pilot and None in (settings.plan.base, settings.plan.trained):
            yield f"  {_accuracies_hint(settings, algorithm)}"
        margin = assumed.margin(margins)
        yield f"  The interval will be about ±{found.half_width:.1%}, against a margin of {margin:.1%}."
        one_seed = design.sample_size.seeds == 1
        if one_seed and not design.sample_size.cross_fitted:
            yield "  One seed gives figures, but no verdict."
        else:
            if found.detectable:
                yield f"  Four times in five, it detects a gap of {found.detectable:.1%} or more."
            else:
                yield "  It cannot be relied on to detect a gap of any size."
            yield f'  With a true gap of {assumed.gap:.1%}, the chance of "gap" is {found.chance_of_gap:.0%}.'
            if one_seed:
                yield '  One split cannot say "no gap".'
            elif not flaws:
                yield f'  With none, and training that levels off, that of "no gap" is {found.chance_of_no_gap:.0%}.'
        if flaws:
            yield f'  It cannot say "no gap", as {", and ".join(flaws)}. That needs {" ".join(fixed.changes)}.'
        for line in _cheapest(design, list(_layouts(design, larger_sizes)), assumed, timing, algorithm):
            yield f"  {line}"


def _accuracies_hint(settings: Settings, algorithm: str) -> str:
    """Says that the accuracies are defaults. The paper's are only offered, since a name does not identify a model."""
    hint = "Those accuracies are placeholders: set plan.base and plan.trained, or plan.pilot."
    if algorithm == "grpo" and (published := published_gain(settings.data.name, str(settings.model.path))):
        hint += " For a model of this name, the paper has plan.base={:.4g} plan.trained={:.4g}".format(*published)
    return hint


def _assumptions(settings: Settings, pilot: StoredRun | None, algorithm: str) -> tuple[PowerAssumptions, str]:
    """Returns the assumptions and their source: what the user states, else a pilot's figures, else defaults."""
    config, margins, assumed, source = settings.plan, settings.report.margins, PowerAssumptions(), "as assumed"
    samples = 1
    if pilot and (evidence := _pilot_evidence(pilot, algorithm, settings)):
        assumed, samples = (assumptions_from_pilot(evidence, assumed), next(iter(pilot.arms.values())).scoring.samples)
        source = f"from {pilot.folder}" + (", with the SD assumed" if evidence.fewest_seeds == 1 else "")
    elif pilot:
        source += f", since {pilot.folder} has not yet finished a comparison for it"
    stated = {name: value for name, value in vars(config).items() if hasattr(assumed, name) and value is not None}
    assumed = with_samples(replace(assumed, **stated), settings.evaluation.samples / samples)
    require(assumed.trained > 0, "No answer of the pilot's oracle is right, so nothing can be planned from it.")
    if config.gap is None:
        usual = MARGINS_IN_A_GAP * replace(assumed, gap=0.0).margin(margins)
        assumed = replace(assumed, gap=min(0.95, max(assumed.gap, usual)))
    return assumed, source


def _pilot_evidence(pilot: StoredRun, algorithm: str, settings: Settings) -> VerdictEvidence | None:
    margins = settings.report.margins
    if len(pilot.test) < FEWEST_PROBLEMS:
        return None
    algorithm = EXTERNAL if pilot.algorithms == [EXTERNAL] else algorithm
    if pilot.run.study == CROSSFIT:
        return crossfit_audit.crossfit_evidence(pilot, algorithm, margins)
    standard, oracle = pilot.find(algorithm, "standard"), pilot.find(algorithm, "oracle")
    if standard is None or oracle is None:
        return None
    return audit.collect_evidence(
        pilot, audit.arm_scores(pilot, standard, ""), audit.arm_scores(pilot, oracle, ""), margins
    )


def _cheapest(
    design: StudySize, layouts: Sequence[StudySize], assumed: PowerAssumptions, timing: TimeEstimate, algorithm: str
) -> Iterator[str]:
    """Yields the cheapest change that gives enough power, or nothing if the design has it already."""
    margins = design.settings.report.margins

    def finds_gap(one: StudySize) -> bool:
        return assumed.gap <= assumed.margin(margins) or chance_of_gap(assumed, one.sample_size, margins) >= POWER

    def finds_none(one: StudySize) -> bool:
        return not one.fixed_for_no_gap()[1] and chance_of_no_gap(assumed, one.sample_size, margins) >= POWER

    def cheapest(starts: Iterable[StudySize], *aims: Callable[[StudySize], bool]) -> StudySize | None:
        options = ((one for one in _with_more_seeds(start) if all(aim(one) for aim in aims)) for start in starts)
        enough = [first for each in options if (first := next(each, None))]
        return min(enough, key=lambda one: one.seconds(timing, algorithm), default=None)

    def offer(best: StudySize, aim: str) -> str:
        ratio = best.seconds(timing, algorithm) / design.seconds(timing, algorithm)
        return f"The cheapest way to {aim} four times in five takes {ratio:.1f}× the time: {' '.join(best.changes)}"

    if finds_gap(design) and finds_none(design):
        return
    fixed = [one.fixed_for_no_gap()[0] for one in layouts]
    if best := cheapest(fixed, finds_gap, finds_none):
        yield offer(best, "the right verdict")
        return
    for label, aim, starts in (('"gap"', finds_gap, layouts), ('"no gap"', finds_none, fixed)):
        if aim(design):
            continue
        if best := cheapest(starts, aim):
            yield offer(best, label)
        else:
            yield f"Even {MOST_SEEDS} seeds would seldom say {label}. That takes more problems, or a larger gain."


def _layouts(design: StudySize, larger_sizes: Sequence[int]) -> Iterator[StudySize]:
    """Yields the designs to compare: the user's own, with more test problems where there are any, and cross-fitted."""
    study, data = design.settings.study, design.settings.data
    listed = data.test_size or design.test
    sized = [design]
    if study.pool == "test":
        sized += [design.changed("data.test_size", size, test=design.test * size // listed) for size in larger_sizes]
    yield from sized
    if study.name == "opg" and not (study.long_oracle or study.fractions or data.leak):
        yield from (one.changed("study.name", CROSSFIT) for one in sized)
        yield design.changed("study.name", CROSSFIT).changed("study.pool", "both", test=design.train + design.test)


def _with_more_seeds(design: StudySize) -> Iterator[StudySize]:
    seeds = design.settings.seeds
    yield design
    for count in range(max(3, len(seeds) + 1), MOST_SEEDS + 1):
        yield design.changed("seeds", extend_seeds(seeds, count - len(seeds)))
