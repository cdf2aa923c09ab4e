from grpo_jax import Problem
from grpo_jax.data.splits import Splits
from grpo_jax.stress.planning import ExtraArm
from grpo_jax.study.plan import plan_training
from grpo_jax.study.settings import ModelConfig, Settings, StudyConfig
from grpo_jax.training.learner import TrainConfig

TRAIN, TEST = (
    [Problem(id=f"{name}{n}", question="?", answer="1") for n in range(size)] for name, size in [("a", 400), ("b", 80)]
)


def planned(**study):
    train = TrainConfig(epochs=5, prompts_per_step=8)
    settings = Settings(model=ModelConfig(path="m"), seeds=(0, 1), train=train, study=StudyConfig(**study))
    return plan_training(settings, dict.fromkeys(settings.study.algorithms, Splits(TRAIN, TEST, [])))


def trainings(**study):
    return {arm.entry.name: arm.training for arm in planned(**study)}


def test_budgets_are_equal_in_epochs_or_in_steps():
    assert [training.steps for training in trainings(fractions=(0.1,)).values()] == [250, 50, 25]
    assert [training.steps for training in trainings(fractions=(0.1,), budget="steps").values()] == [250, 250, 250]


def test_fractions_of_train_are_nested():
    arms = trainings(fractions=(0.5, 0.1, 1.0, 0.2))
    subsets = [set(arms[f"grpo-standard{suffix}"].problems) for suffix in ("-10", "-20", "-50", "")]
    assert list(map(len, subsets)) == [40, 80, 200, 400]
    assert subsets[0] < subsets[1] < subsets[2] < subsets[3]


def test_the_long_oracle_has_twenty_epochs_and_a_weaker_kl_penalty():
    long = trainings(long_oracle=True)["grpo-long-oracle"]
    assert (long.problems, long.steps * 8 / len(TEST), long.algo.kl_coef) == (TEST, 20, 0.001)


def test_no_two_runs_share_their_noise():
    arms = planned(algorithms=("grpo", "sft"), long_oracle=True)
    assert len({arm.rng_seed for arm in arms}) == len(arms) == 12


def test_an_audit_trains_sft_only_as_a_control_unless_it_is_asked_for():
    extras = [ExtraArm(role="specialist", level=level, problems=TRAIN[:16]) for level in (1, 2)]
    extras.append(ExtraArm(role="standard", algorithm="sft"))
    usable = dict.fromkeys(("grpo", "sft"), Splits(TRAIN, TEST, []))

    def sft_arms(*algorithms):
        settings = Settings(model=ModelConfig(path="m"), study=StudyConfig(name="audit", algorithms=algorithms))
        return [arm.entry.name for arm in plan_training(settings, usable, extras) if arm.entry.algorithm == "sft"]

    assert sft_arms("grpo") == ["sft-standard"]
    assert sft_arms("grpo", "sft") == ["sft-standard", "sft-oracle", "sft-level1", "sft-level2"]
