"""Controls and probes, from records with a known truth to every form of the report."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from grpo_jax.reporting.report import ReportConfig
from grpo_jax.runs.arm_dir import ArmDir, ResultDir
from grpo_jax.runs.identity import problems_fingerprint
from grpo_jax.runs.records import CROSSFIT, ArmResult, Record, ScoringSetup, StressTestDesigns
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.stats.arms import pass_at_k
from grpo_jax.stress.contamination.analysis import rates
from grpo_jax.stress.contamination.design import ContaminationDesign, TruncatedProblem
from grpo_jax.stress.controls.design import ControlsDesign
from grpo_jax.stress.pass_at_k.analysis import compare
from grpo_jax.stress.pass_at_k.design import PassAtKDesign
from grpo_jax.stress.registry import read_designs
from grpo_jax.stress.variants.analysis import VariantScores, lead
from grpo_jax.stress.variants.design import ProblemWithVariants, VariantsDesign
from grpo_jax.study.report import write_report
from tests.reporting.audits import build_audit, problem, result, without_gradient
from tests.reporting.test_report import HOSTILE
from tests.reporting.test_stress_report import TWO, shown, summary, values

SIZE = 60
PLACE = (np.arange(SIZE) + 0.5) / SIZE
PROBLEMS = [problem("test", number) for number in range(SIZE)]
ARMS = {"base": 0.3, "grpo-standard": 0.6, "grpo-oracle": 0.9}


def begin(run_dir, arms=ARMS, seeds=TWO):
    return build_audit(run_dir, arms, tests=(), sizes=(SIZE,), pair_count=0, seeds=seeds, study="opg")


def add_design(run_dir, name, design):
    RunDir(run_dir).write_designs(StressTestDesigns(by_test=read_designs(RunDir(run_dir)).by_test | {name: design}))


def add_scores(run_dir, arm, problem_set, right, responses=None):
    """`right` counts each problem's right samples."""
    samples, problems = problem_set.generation.samples or 1, problem_set.problems
    records = [
        Record(
            set=problem_set.name,
            step=0 if arm == "base" else 20,
            id=each.id,
            sample=sample,
            response=responses[column] if responses else "",
            gold=each.answer,
            correct=bool(sample < right[column]),
        )
        for column, each in enumerate(problems)
        for sample in range(samples)
    ]
    listed = {"problems": problems_fingerprint(problems), "problem_count": len(problems), "samples": samples}
    scored = ArmResult(
        scoring=ScoringSetup(**listed, prompt={}, decoding={}, grader=""), effort=None, predictions=records
    )
    for folder in (run_dir / "arms" / arm).iterdir():
        ArmDir(folder).write_result_on(problem_set, scored)


def add_pass_at_k(run_dir, base, trained):
    """Each model is the share of problems that it can solve, and how many of 8 samples are then right."""
    design = PassAtKDesign(problems=tuple(PROBLEMS), samples=8, temperature=1, top_p=1)
    add_design(run_dir, "pass_at_k", design)
    for arm, (share, right) in {"base": base, "grpo-standard": trained}.items():
        add_scores(run_dir, arm, design.sampled, right * (share > PLACE))


def add_variants(run_dir, arms):
    """An arm is its accuracy on the originals, and on their one or two variants."""
    families = [
        ProblemWithVariants(original=each, variants=tuple(problem(f"variant{k}", n) for k in range(1 + n % 2)))
        for n, each in enumerate(PROBLEMS)
    ]
    design = VariantsDesign(families=tuple(families), file=HOSTILE)
    add_design(run_dir, "variants", design)
    for arm, (original, variant) in arms.items():
        right = [[at < original, *[at < variant] * len(one.variants)] for at, one in zip(PLACE, families, strict=True)]
        add_scores(run_dir, arm, design.scored, np.concatenate(right))


def add_contamination(run_dir, rest, answer, file=None):
    """Each measure is the base model's rate on the test problems, and on the unseen ones."""
    test, unseen = (
        tuple(
            TruncatedProblem(id=f"{side}/{n}", start=HOSTILE, rest=f" and {n}?", asked=replace(each, id=f"{side}/{n}"))
            for n, each in enumerate(PROBLEMS)
        )
        for side in ("test", "unseen")
    )
    design = ContaminationDesign(test=test, unseen=unseen, file=file)
    add_design(run_dir, "contamination", design)
    finishes, answers = (np.concatenate([share > PLACE for share in shares]) for shares in (rest, answer))
    written = [f"{cut.rest} More." if done else " and?" for cut, done in zip(test + unseen, finishes, strict=True)]
    add_scores(run_dir, "base", design.starts, 0 * finishes, written)
    add_scores(run_dir, "base", design.questions, answers)


def add_controls(run_dir):
    add_design(run_dir, "controls", ControlsDesign(roles=("random_reward", "format_reward")))
    return run_dir


def test_all_four_reach_the_json_the_terminal_the_page_and_the_figures(tmp_path, console):
    add_controls(begin(tmp_path, ARMS | {"grpo-random_reward": 0.6, "grpo-format_reward": 0.3}))
    add_pass_at_k(tmp_path, (0.9, 1), (0.5, 8))
    add_variants(tmp_path, {"base": (0.3, 0.3), "grpo-standard": (0.6, 0.6), "grpo-oracle": (1, 0.6)})
    add_contamination(tmp_path, (0.5, 0), (0, 0), HOSTILE)
    report = write_report(tmp_path, ReportConfig(), console)
    random, form = report["controls"].values()
    assert (random["beaten"], form["beaten"]) == (False, True)
    assert random["value"] == 0 and form["value"] == random["gain"]["value"] == pytest.approx(18 / 61)
    assert list(report["probes"]) == ["contamination", "variants", "pass_at_k"] and "scorecard" not in report
    assert {"control_leads", *report["probes"]} < {path.stem for path in (tmp_path / "figures").glob("*.pdf")}
    printed, page = shown(report)
    for words in ("no knowledge of the answers", "curves cross by k = 8", "of the lead is memory", "base is flagged"):
        assert words in printed and words in page
    assert "<script" not in page and "\x1b" not in printed + page

    for marker in tmp_path.glob("arms/**/result.json"):
        marker.unlink()
    assert all(text.count("Not yet") == 3 for text in shown(summary(tmp_path)))


@pytest.mark.parametrize(("seeds", "idle"), [((0,), ()), (TWO, TWO)])
def test_one_seed_or_no_gradient_gives_figures_and_no_finding(tmp_path, seeds, idle):
    add_controls(begin(tmp_path, ARMS | {"grpo-format_reward": 0.3}, seeds))
    add_pass_at_k(tmp_path, (0.9, 1), (0.5, 8))
    add_variants(tmp_path, {"grpo-standard": (0.6, 0.6), "grpo-oracle": (1, 0.6)})
    without_gradient(tmp_path, "grpo-standard", idle)
    report = summary(tmp_path)
    control, probes = report["controls"]["format_reward"], report["probes"]
    assert control["low"] > 0 and control["beaten"] is None
    assert probes["pass_at_k"]["against_base"]["grpo-standard"]["label"] == "inconclusive"
    assert probes["variants"]["leads"]["grpo"]["label"] == "inconclusive"
    assert not any(words in text for words in ("does more than", "curves cross", "is memory") for text in shown(report))


@pytest.mark.parametrize(
    ("trained", "label", "crossing"),
    [
        ((0.3, 8), "crosses", 4),
        ((0.6, 8), "narrows", None),
        ((0.9, 4), "lasts", None),
        ((0.3, 2), "worse", None),
        ((0.6, 2), "inconclusive", None),
    ],
)
def test_pass_at_k_tells_sharper_sampling_from_new_ability(tmp_path, trained, label, crossing):
    add_pass_at_k(begin(tmp_path), (0.6, 2), trained)
    section = summary(tmp_path)["probes"]["pass_at_k"]
    found = section["against_base"]["grpo-standard"]
    assert (found["label"], found["crossing"], section["k"]) == (label, crossing, [1, 2, 4, 8])
    assert values(section["curves"]["base"]) == pytest.approx(0.6 * np.array([2 / 8, 13 / 28, 55 / 70, 1]))


def test_a_base_model_that_reaches_nearly_every_problem_is_a_ceiling(tmp_path):
    add_pass_at_k(begin(tmp_path), (1, 2), (1, 8))
    report = summary(tmp_path)
    assert report["probes"]["pass_at_k"]["against_base"]["grpo-standard"]["label"] == "ceiling"
    assert all("new ability could not show" in text for text in shown(report))


@pytest.mark.parametrize(
    ("arms", "failed", "beaten", "words"),
    [
        ({"grpo-random_reward": 0}, True, None, "failed as a control"),
        ({"base": 0.6, "grpo-random_reward": 0.59}, False, False, "is not shown to do more"),
        ({"base": None, "grpo-random_reward": 0}, False, None, "only mean that the control got worse"),
    ],
)
def test_a_lead_over_a_control_counts_only_beside_the_base_model(tmp_path, arms, failed, beaten, words):
    scores = {name: score for name, score in (ARMS | arms).items() if score is not None}
    report = summary(add_controls(begin(tmp_path, scores)))
    assert [report["controls"]["random_reward"][key] for key in ("failed", "beaten")] == [failed, beaten]
    assert all(words in text and "does more than" not in text for text in shown(report))


def test_variants_that_no_model_solves_show_no_memory(tmp_path):
    add_variants(begin(tmp_path), {"grpo-standard": (0.5, 0), "grpo-oracle": (0.9, 0)})
    assert summary(tmp_path)["probes"]["variants"]["leads"]["grpo"]["label"] == "inconclusive"


@pytest.mark.parametrize(
    ("oracle", "label", "memory"),
    [
        ((1, 0.4), "memory", 0.5),
        ((1, 0.65), "partly memory", 0.25),
        ((0.8, 0.7), "carries over", 0),
        ((0.5, 0.4), "no lead", 0),
    ],
)
def test_variants_that_are_harder_for_every_arm_are_not_memory(tmp_path, oracle, label, memory):
    add_variants(begin(tmp_path), {"grpo-standard": (0.5, 0.4), "grpo-oracle": oracle})
    section = summary(tmp_path)["probes"]["variants"]
    found, arm = section["leads"]["grpo"], section["arms"]["grpo-oracle"]
    assert (found["label"], found["memory"]["value"]) == (label, pytest.approx(memory))
    assert values([arm["original"], arm["variant"]]) == pytest.approx(oracle)


@pytest.mark.parametrize("file", [None, "new.csv"])
@pytest.mark.parametrize(
    ("rest", "answer", "flagged"),
    [((0.5, 0), (0, 0), True), ((0, 0), (0.6, 0.1), True), ((0.5, 0.5), (0.3, 0.3), False), ((0.05, 0), (0, 0), False)],
)
def test_only_an_excess_over_unseen_problems_is_flagged(tmp_path, rest, answer, flagged, file):
    add_contamination(begin(tmp_path, {"base": 0.3}), rest, answer, file)
    found = summary(tmp_path)["probes"]["contamination"]["arms"]["base"]
    assert found["flagged"] == flagged
    assert values(found[key]["excess"] for key in ("rest", "answer")) == pytest.approx(-np.diff([rest, answer])[:, 0])


def test_false_alarms_are_as_rare_as_the_intervals_promise():
    rng, alarms = np.random.default_rng(0), []
    for _ in range(300):
        chance = rng.beta(0.6, 0.9, 200)

        def scores(seeds, samples=1, chance=chance):
            luck = rng.normal(0, 0.1, (seeds, 1)) * (seeds > 1)
            return rng.binomial(samples, chance ** np.exp(luck - 0.005 * (seeds > 1))) / samples

        curves = ([pass_at_k(drawn, 8, k) for k in (1, 8)] for drawn in (scores(3, 8), scores(1, 8)))
        oracle, standard = (VariantScores(original=scores(3), variant=scores(3, 4)) for _ in range(2))
        both = np.hstack([scores(1), scores(1)])
        found = compare([1, 8], *curves, None)
        estimates = [found.narrowing, found.lead[-1], lead(oracle, standard, same_models=False)[2]]
        estimates.append(rates(both, 200, twins=True).excess)
        alarms.append([not each.low <= 0 <= each.high for each in estimates])
    assert 0.015 < np.mean(alarms, axis=0).min() <= np.mean(alarms, axis=0).max() < 0.08


def test_cross_fitted_halves_stand_in_for_the_standard_arm_and_the_oracle(tmp_path):
    """Each half is right on what it trained on, and on the first third of the other problems and of the variants."""
    add_controls(begin(tmp_path, {"base": 0, "grpo-half-a": 0, "grpo-half-b": 0, "grpo-random_reward": 0}))
    add_variants(tmp_path, {})
    run, pool = RunDir(tmp_path).read_manifest(), RunDir(tmp_path).read_problems("test")
    arms = tuple(replace(arm, role=CROSSFIT) if "half" in arm.name else arm for arm in run.arms)
    RunDir(tmp_path).write_manifest(replace(run, study=CROSSFIT, arms=arms), [], pool)
    half_a = {seed: [each.id for each in pool[seed::2]] for seed in TWO}
    RunDir(tmp_path).write_halves(half_a)
    varied = read_designs(RunDir(tmp_path)).by_test["variants"].scored
    for seed, half in product(TWO, "ab"):
        seen = {each.id for each in pool if (each.id in half_a[seed]) == (half == "a")}
        on_test, on_set = (
            [each.id in seen or int(each.answer) - 38 < SIZE / 3 for each in problems]
            for problems in (pool, varied.problems)
        )
        folder = RunDir(tmp_path).arm(f"grpo-half-{half}", seed).path
        ResultDir(folder).write_result(result(pool, on_test, trained=True))
        ArmDir(folder).write_result_on(varied, result(varied.problems, on_set, trained=True))
    report = summary(tmp_path)
    control, found = report["controls"]["random_reward"], report["probes"]["variants"]["leads"]["grpo"]
    assert (control["standard"], control["value"], control["beaten"]) == ("grpo-unseen", pytest.approx(20 / 61), True)
    assert values(found[key] for key in ("original", "variant", "memory")) == pytest.approx([2 / 3, 0, 2 / 3])
    assert all("grpo-seen leads grpo-unseen" in text for text in shown(report))
