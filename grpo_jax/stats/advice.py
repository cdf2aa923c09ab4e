"""The next step that an inconclusive verdict suggests, worded for each way of running a study."""

from collections.abc import Sequence
from typing import NamedTuple

from grpo_jax.runs.records import CROSSFIT, ArmEntry
from grpo_jax.stats.arms import StoredRun


class NextStep(NamedTuple):
    """What to do next. `command` does it, where one can."""

    text: str
    command: tuple[str, ...] = ()


class NextSteps(NamedTuple):
    """The advice for each obstacle to a verdict. The defaults are for scores that come from no run."""

    more_seeds: NextStep = NextStep("Add models from more training seeds.")
    narrow_interval: NextStep = NextStep("Score more test problems, or add models from more training seeds.")
    train_longer: NextStep = NextStep("Train for longer.")
    train_oracle_longer: NextStep = NextStep("Train the oracle for longer.")
    equal_budgets: NextStep = NextStep("Give the oracle as many steps as the standard arm.")
    record_curve: NextStep = NextStep("Score the oracle's checkpoints, and give them as oracle_curve.")
    keep_rate: NextStep = NextStep("Train the oracle at a constant learning rate.")
    longer_replies: NextStep = NextStep("Raise the limit on a reply's length.")
    add_base: NextStep = NextStep("Add the base model's scores.")
    read_responses: NextStep = NextStep("Read the responses, and check the answer format.")
    harder_problems: NextStep = NextStep("Use harder problems, or a weaker model.")
    varying_rewards: NextStep = NextStep("Use problems on which the rewards vary.")
    teach_format: NextStep = NextStep("Give the base model the format, in its prompt or by SFT, and train again.")
    remove_repeats: NextStep = NextStep("Remove the repeated problems, and train again.")


def next_steps_for(stored: StoredRun, oracle: ArmEntry, finished_seeds: int) -> NextSteps:
    """The advice for a stored run. If it was trained here, a step is the run's own command with a setting changed."""
    if not oracle.is_trained_here:
        return NextSteps(
            record_curve=NextStep("Score the oracle's checkpoints, and give their files as predictions.oracle_curve."),
            add_base=NextStep("Add the base model: predictions.base or model.path."),
        )
    config, command = stored.run.config, stored.run.command

    def change(text: str, *settings: str, new_run: bool = False) -> NextStep:
        settings += (f"run_dir={stored.folder}_2",) * new_run
        keys = {setting.partition("=")[0] for setting in settings}
        kept = [word for word in command if word.partition("=")[0] not in keys]
        # Hydra refuses a flag that stands between two settings.
        end = max((at + 1 for at, word in enumerate(kept) if "=" in word and word[0] != "-"), default=len(kept))
        return NextStep(f"{text}: {' '.join(settings)}", (*kept[:end], *settings, *kept[end:]) if command else ())

    def doubled(text: str, key: str, *, new_run: bool) -> NextStep:
        group, name = key.split(".")
        value = config.get(group, {}).get(name)
        return change(text, f"{key}={2 * value}", new_run=new_run) if value else NextStep(f"{text}: raise {key}.")

    # Only at a constant rate does a longer run begin as the shorter one did.
    decays = config.get("train", {}).get("schedule", "constant") != "constant"
    length = "train.steps" if config.get("train", {}).get("steps") else "train.epochs"
    longer = doubled("Train for longer", length, new_run=decays)
    finish = NextStep("Finish the run.", command)
    seeds = f"seeds=[{','.join(map(str, extend_seeds(oracle.seeds, 2)))}]"
    more_seeds = change(f"Train more {'splits' if oracle.role == CROSSFIT else 'seeds'}", seeds)
    return NextSteps(
        more_seeds=finish if finished_seeds < len(oracle.seeds) else more_seeds,
        narrow_interval=change(
            "Find the cheapest design that is enough", "dry_run=true", f"plan.pilot={stored.folder}"
        ),
        train_longer=longer,
        train_oracle_longer={
            "oracle": change("Train the oracle for longer", "study.long_oracle=true"),
            "long-oracle": doubled("Train the oracle for longer", "study.long_oracle_factor", new_run=decays),
        }.get(oracle.role, longer),
        equal_budgets=change("Give the oracle as many steps as the standard arm", "study.budget=steps", new_run=decays),
        record_curve=change("Record a learning curve", "evaluation.curve_points=6", new_run=True),
        keep_rate=change("Keep the learning rate up", "train.schedule=constant", new_run=True),
        longer_replies=doubled("Allow longer replies", "sampling.max_new_tokens", new_run=True),
        add_base=finish,
        varying_rewards=doubled("Sample more, so that a group's rewards vary", "algo.group_size", new_run=True),
    )


def extend_seeds(seeds: Sequence[int], more: int) -> tuple[int, ...]:
    """The seeds, followed by the `more` lowest that are not among them."""
    return (*seeds, *[seed for seed in range(len(seeds) + more) if seed not in seeds][:more])
