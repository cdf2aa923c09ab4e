"""The next steps that an inconclusive verdict suggests, worded for each way of running a study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class NextSteps:
    """The advice for each obstacle to a verdict.

    `more_seeds` may have a place for a list of seeds, which `for_seeds` fills.
    """

    more_seeds: str = "Train more seeds: seeds=[{}]."
    more_problems: str = (
        "In a new run_dir, score more problems (data.test_size), or cross-fit (study=crossfit). "
        "dry_run=true with plan.pilot set to this run says what would be enough."
    )
    train_longer: str = "Train for longer: raise train.steps or, where that is not set, train.epochs."
    train_oracle_longer: str = (
        "Train the oracle for longer: study.long_oracle=true or, with epochs, study.budget=steps."
    )
    equal_budgets: str = "Give the oracle as many steps as the standard arm: study.budget=steps."
    record_curve: str = "Record a learning curve, in a new run_dir: evaluation.curve_points=6."
    steady_training: str = "Steady the oracle's training, in a new run_dir: lower train.learning_rate."
    keep_rate: str = "Keep the learning rate up, in a new run_dir: train.schedule=constant."
    longer_replies: str = "Read the responses, and check the answer format and sampling.max_new_tokens."
    add_base: str = "Finish the run, so that the base model is scored."
    harder_problems: str = "Use harder problems, or a weaker model."
    varying_rewards: str = "Read samples.jsonl. In a new run_dir, try a larger algo.group_size or other problems."
    teach_format: str = "Give the base model the format, by prompt.reply_start or a few steps of SFT, in a new run_dir."
    remove_repeats: str = "Remove the repeats from the train split, and run again in a new run_dir."

    def for_seeds(self, planned: Sequence[int], finished: int) -> "NextSteps":
        if finished < len(planned):
            return replace(self, more_seeds="Finish the seeds that are planned.")
        return replace(self, more_seeds=self.more_seeds.format(",".join(map(str, extend_seeds(planned, 2)))))


def extend_seeds(seeds: Sequence[int], more: int) -> tuple[int, ...]:
    """The seeds, followed by the `more` lowest that are not among them."""
    return (*seeds, *[seed for seed in range(len(seeds) + more) if seed not in seeds][:more])


TRAINED_HERE = NextSteps()
LONG_ORACLE = replace(TRAINED_HERE, train_oracle_longer="Train the oracle for longer: raise study.long_oracle_factor.")
CROSS_FITTED = replace(
    TRAINED_HERE,
    more_seeds="Train more splits: seeds=[{}].",
    more_problems="In a new run_dir, use a larger pool (study.pool, data.test_size). "
    "dry_run=true with plan.pilot set to this run says what would be enough.",
    train_oracle_longer=TRAINED_HERE.train_longer,
    remove_repeats="Remove the repeats from the pool, and run again in a new run_dir.",
)
FROM_SCORES = replace(
    TRAINED_HERE,
    more_seeds="Add models from more training seeds.",
    more_problems="Score more test problems.",
    train_longer="Train for longer.",
    train_oracle_longer="Train the oracle for longer.",
    equal_budgets="Give the oracle as many steps as the standard arm.",
    record_curve="Score the oracle's checkpoints, and give them as oracle_curve, with oracle_steps.",
    steady_training="Steady the oracle's training with a lower learning rate.",
    keep_rate="Train the oracle at a constant learning rate.",
    longer_replies="Read the responses, and check the answer format and the limit on their length.",
    add_base="Add the base model's scores.",
    teach_format="Give the base model the format, in its prompt or by a few steps of SFT, and train again.",
)
TRAINED_ELSEWHERE = replace(
    FROM_SCORES,
    record_curve="Score the oracle's checkpoints, and give the report command their files as predictions.oracle_curve.",
    add_base="Add the base model: predictions.base or model.path.",
)
