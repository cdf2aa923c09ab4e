import json
from dataclasses import asdict

from grpo_jax import Problem
from grpo_jax.runs.plan import Arm, Plan
from grpo_jax.study.jobs import training_jobs
from grpo_jax.study.methods import Method
from grpo_jax.study.settings import ModelConfig, Settings, StudyConfig
from grpo_jax.study.studies import plan_crossfit, plan_opg
from grpo_jax.training.learner import TrainConfig

TRAIN, TEST = (
    [Problem(id=f"{name}{n}", question="?", answer="1") for n in range(size)] for name, size in [("a", 400), ("b", 80)]
)


def settings_of(**study):
    train = TrainConfig(epochs=5, prompts_per_step=8)
    return Settings(model=ModelConfig(path="m"), seeds=(0, 1), train=train, study=StudyConfig(**study))


def cut(plan, settings, *began):
    names = [*settings.study.algorithms, *(arm.algorithm for arm in plan.arms if arm.algorithm)]
    methods = {name: Method(algorithm=name, overrides={}) for name in names}
    return training_jobs(
        plan, settings, lambda algorithm, split: {"train": TRAIN, "test": TEST}[split], methods, *began
    )


def planned(*arms, **study):
    return cut(plan_opg(settings_of(**study)) + Plan(arms=arms), settings_of(**study))


def trainings(**study):
    return {job.entry.name: job.training for job in planned(**study)}


def test_budgets_are_equal_in_epochs_or_in_steps():
    assert [training.steps for training in trainings(fractions=(0.1,)).values()] == [250, 50, 25]
    assert [training.steps for training in trainings(fractions=(0.1,), budget="steps").values()] == [250, 250, 250]


def test_fractions_of_train_are_nested():
    arms = trainings(fractions=(0.5, 0.1, 1.0, 0.2))
    subsets = [set(arms[f"grpo-standard{suffix}"].problems) for suffix in ("-10", "-20", "-50", "")]
    assert list(map(len, subsets)) == [40, 80, 200, 400]
    assert subsets[0] < subsets[1] < subsets[2] < subsets[3]


def test_each_seed_draws_its_own_subset_unless_it_began_on_the_first_draw():
    settings = settings_of(fractions=(0.1,))
    drawn = Arm(role="random", name="random", problems=TRAIN[:8], redrawn={0: TRAIN[:8], 1: TRAIN[8:16]})
    plan = plan_opg(settings) + Plan(arms=[drawn])

    def differing(began):
        jobs = cut(plan, settings, began)
        first = {job.entry.name: job.training.problems for job in jobs if job.seed == 0}
        return {job.entry.name for job in jobs if job.training.problems != first[job.entry.name]}

    assert differing(lambda *_: False) == {"grpo-standard-10", "grpo-random"}
    assert differing(lambda arm, *_: arm == "grpo-random") == {"grpo-standard-10"}


def test_the_long_oracle_has_twenty_epochs_and_a_weaker_kl_penalty():
    long = trainings(long_oracle=True)["grpo-long-oracle"]
    kl_coef = Settings().overridden(long.overrides).algo.kl_coef
    assert (long.problems, long.steps * 8 / len(TEST), kl_coef) == (TEST, 20, 0.001)


def test_no_two_jobs_share_their_random_numbers():
    jobs = planned(algorithms=("grpo", "sft"), long_oracle=True)
    assert len({job.rng_seed for job in jobs}) == len(jobs) == 12


def test_an_audit_trains_sft_only_as_a_control_unless_it_is_asked_for():
    arms = [Arm(role="specialist", name=f"level{level}", level=level, problems=TRAIN[:16]) for level in (1, 2)]
    arms.append(Arm(role="standard", name="standard", algorithm="sft"))

    def sft_arms(*algorithms):
        jobs = planned(*arms, name="audit", algorithms=algorithms)
        return [job.entry.name for job in jobs if job.entry.algorithm == "sft" and job.seed == 0]

    assert sft_arms("grpo") == ["sft-standard"]
    assert sft_arms("grpo", "sft") == ["sft-standard", "sft-oracle", "sft-level1", "sft-level2"]


def test_a_plan_and_its_jobs_are_plain_data():
    settings = settings_of(name="crossfit")
    plan = plan_crossfit(settings, TEST)
    stored = json.loads(json.dumps([asdict(plan), *map(asdict, cut(plan, settings))]))
    a, b = ([problem["id"] for problem in job["training"]["problems"]] for job in stored[1:3])
    assert a == stored[0]["half_a"]["0"] and sorted(a + b) == sorted(problem.id for problem in TEST)
