"""The rule that turns an OPG into words. docs/statistics.md states it."""

from dataclasses import dataclass, field
from typing import Literal

from grpo_jax.stats.intervals import Estimate
from grpo_jax.stats.opg import Gap
from grpo_jax.stats.plateau import Plateau

WHOLESALE_LEAK = 0.5

TRAIN_LONGER = "Train for longer: raise train.steps or, where that is not set, train.epochs."
TRAIN_ORACLE_LONGER = "Train the oracle for longer: study.long_oracle=true or, with epochs, study.budget=steps."
MORE_PROBLEMS = "In a new run_dir, score more problems (data.test_size) or samples (evaluation.samples)."
PLATEAU_ADVICE = {
    "no curve": "Record a learning curve, in a new run_dir: evaluation.curve_points=6.",
    "climbing": TRAIN_ORACLE_LONGER,
    "short": TRAIN_ORACLE_LONGER,
    "falling": "Steady the oracle's training: lower train.learning_rate.",
    "decayed": "Keep the learning rate up: train.schedule=constant.",
    "noisy": MORE_PROBLEMS,
}


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What is known of one oracle and its standard arm. Gains are over the base model, and None without one."""

    gap: Gap
    plateau: Plateau
    standard_gain: Estimate | None
    oracle_gain: Estimate | None
    fewest_seeds: int
    leaked_share: float | None
    oracle_name: str = "oracle"
    trained_elsewhere: bool = False


@dataclass(frozen=True, kw_only=True)
class Verdict:
    label: Literal["gap", "no gap", "inconclusive"]
    reasons: list[str]
    caveats: list[str] = field(default_factory=list)
    next_steps: list[str] = field(default_factory=list)


def decide(evidence: Evidence, margin: float) -> Verdict:
    gap, oracle = evidence.gap, evidence.oracle_name
    if evidence.leaked_share is not None and evidence.leaked_share >= WHOLESALE_LEAK:
        return Verdict(
            label="inconclusive",
            reasons=[
                f"The test split has leaked: {evidence.leaked_share:.0%} of its problems repeat a training problem, "
                "so the standard arm is an oracle too."
            ],
            next_steps=["Remove the repeats from the train split and run again."],
        )
    if gap.value is None or gap.low is None or gap.high is None:
        return Verdict(
            label="inconclusive",
            reasons=[f"The OPG is undefined, because the {oracle} scores 0."],
            next_steps=["Read the responses, and check the answer format and sampling.max_new_tokens."],
        )

    measured = f"The {oracle}'s gap{', without the repeated problems,' if evidence.leaked_share else ''} is {gap}"
    caveats, advice = [], []
    if evidence.fewest_seeds == 1:
        caveats.append("With one seed, the interval leaves out how much training varies from run to run.")
        advice.append(_more_seeds(evidence))
    oracle_learnt = evidence.oracle_gain is None or evidence.oracle_gain.low > 0
    if gap.low > 0 and gap.value > margin and oracle_learnt:
        reason = f"{measured}: having trained on the test problems is worth more than the margin of {_percent(margin)}."
        return Verdict(label="gap", reasons=[reason], caveats=caveats, next_steps=advice)

    obstacles = [*_interval_obstacles(evidence, measured, margin), *_training_obstacles(evidence)]
    if not obstacles:
        reasons = [
            f"{measured}, inside the margin of ±{_percent(margin)}: being unseen costs next to nothing here.",
            f"Both arms learnt, and the {oracle} has levelled off: {evidence.plateau.reason}.",
        ]
        caveats.append("This does not mean that the benchmark cannot rank methods.")
        return Verdict(label="no gap", reasons=reasons, caveats=caveats, next_steps=advice)
    next_steps = list(dict.fromkeys([step for _, steps in obstacles for step in steps] + advice))
    return Verdict(
        label="inconclusive", reasons=[reason for reason, _ in obstacles], caveats=caveats, next_steps=next_steps
    )


def _interval_obstacles(evidence: Evidence, measured: str, margin: float) -> list[tuple[str, list[str]]]:
    gap = evidence.gap
    assert gap.value is not None and gap.low is not None and gap.high is not None
    if -margin < gap.low and gap.high < margin:
        return []
    if gap.high < 0:
        advice = [] if evidence.trained_elsewhere else [TRAIN_ORACLE_LONGER]
        return [(f"{measured}: the standard arm is ahead, so this oracle is no upper bound.", advice)]
    if gap.low > 0 and gap.value > margin:
        return [(f"{measured}, but that may be the standard arm getting worse.", [])]
    problems = "Score more test problems." if evidence.trained_elsewhere else MORE_PROBLEMS
    reason = f"{measured}: too wide an interval to show a gap of {_percent(margin)} or to rule one out."
    return [(reason, [problems, _more_seeds(evidence)])]


def _training_obstacles(evidence: Evidence) -> list[tuple[str, list[str]]]:
    obstacles = []
    gains = {"standard arm": evidence.standard_gain, evidence.oracle_name: evidence.oracle_gain}
    if None in gains.values():
        advice = ["Add the base model: predictions.base or model.path."] if evidence.trained_elsewhere else []
        obstacles.append(("Without the base model's score, nothing shows that the arms learnt.", advice))
    elif idle := [name for name, gain in gains.items() if gain and gain.low <= 0]:
        advice = [] if evidence.trained_elsewhere else [TRAIN_LONGER]
        obstacles.append((f"No clear gain over the base model was seen in the {' or the '.join(idle)}.", advice))
    if evidence.plateau.status != "level":
        reason = f"The {evidence.oracle_name} is not shown to have levelled off: {evidence.plateau.reason}."
        step = PLATEAU_ADVICE[evidence.plateau.status]
        obstacles.append((reason, ["Train the arms here: study=opg." if evidence.trained_elsewhere else step]))
    return obstacles


def _more_seeds(evidence: Evidence) -> str:
    if evidence.trained_elsewhere:
        return "Add models from more training seeds."
    count = max(3, evidence.fewest_seeds + 2)
    return f"Train more seeds: seeds=[{','.join(map(str, range(count)))}]."


def _percent(fraction: float) -> str:
    return f"{100 * fraction:g}%"
