"""What a training puts into its arm's identity, and the checks that a stored arm can go on with what it is given."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import partial

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require
from grpo_jax.grading.behaviour import RecordedCall, changed_rows, problem_key
from grpo_jax.grading.functions import RewardInputs, TrainerState, UserFunction
from grpo_jax.grading.grader import GRADER_VERSION
from grpo_jax.grading.rewards import WeightedRewards
from grpo_jax.grading.verifier import CustomGrader, Verifier
from grpo_jax.runs.arm_dir import SAMPLES, ArmDir, find_checkpoint
from grpo_jax.runs.identity import (
    PROBES,
    Identity,
    StoredIdentity,
    columns_fingerprint,
    identifying,
    training_fingerprint,
)
from grpo_jax.runs.plan import TrainingTask
from grpo_jax.sources.local import LocalModel
from grpo_jax.tools.session import Conversation
from grpo_jax.training.custom_algorithm import Functions, load_algorithm
from grpo_jax.training.settings import TrainingSettings

GRADER = "grader"
MOST_GRADED_AGAIN = 512


def training_identity(
    task: TrainingTask,
    settings: TrainingSettings,
    rewards: WeightedRewards | None,
    verifier: Verifier,
    functions: Functions,
) -> Identity:
    settings = settings.overridden(task.overrides).for_algorithm(task.algorithm)
    # At a constant rate a longer run begins as a shorter one did, so more steps can be asked for later.
    steps = None if settings.train.schedule == "constant" else task.steps
    identity: Identity = {
        "training problems": training_fingerprint(task.problems),
        "training columns": columns_fingerprint(task.problems) if rewards or verifier.custom else None,
        "train": identifying("train", settings.train) | {"steps": steps, "epochs": None},
        "lora": identifying("lora", settings.lora) if settings.lora.rank else None,
    }
    if task.algorithm == "grpo":
        weighted = rewards and {name: {"weight": w} for name, w in zip(rewards.functions, rewards.weights, strict=True)}
        identity |= {"algo": identifying("algo", settings.algo), "rewards": weighted}
        if probes := load_algorithm(settings.algo, functions).probes:
            identity[PROBES] = probes
    else:
        identity["sft"] = identifying("sft", settings.sft)
    if task.reward:
        identity["control"] = {task.reward.stored_name: asdict(task.reward)}
    if task.algorithm == "grpo" or settings.sft.targets == "sampled":
        identity["sampling"] = identifying("sampling", settings.sampling)
    return json.loads(json.dumps(identity))


def prompt_identity(verifier: Verifier, model: LocalModel | None) -> Identity:
    """Describes the prompt. Without a local model, the chat template is not known."""
    template = model.template_fingerprint(verifier.prompt) if model else None
    tools = {"tools": json.loads(json.dumps(verifier.tools.identity()))} if verifier.tools else {}
    return identifying("prompt", verifier.prompt) | {"chat_template": template} | tools


def grader_identity(verifier: Verifier, problems: Sequence[Problem] = ()) -> str:
    """Names the grader. The user's own may read any column of the problems that it scores."""
    if verifier.custom is None:
        return GRADER_VERSION
    return verifier.custom.function.name + (f", columns {columns_fingerprint(problems)}" if problems else "")


def require_fitting_start(folder: ArmDir | None, described: Identity) -> None:
    """Refuses a train.start_from that an arm has yet to load, and will not be able to."""
    name = described.get("train", {}).get("start_from")
    if not name or (folder and (folder.is_finished or folder.last_saved_step)):
        return

    def traits(of: StoredIdentity) -> Identity:
        weights = of.identity["model"]["weights"]
        return {"the base model's weights": weights, "lora": of.identity["lora"], "hardware.dtype": of.dtype}

    theirs, ours = find_checkpoint(name)[0].read_identity(), StoredIdentity(identity=described, model_path="")
    for (trait, old), new in zip(traits(theirs).items(), traits(ours).values(), strict=True):
        require(old == new, f"train.start_from={name} does not fit: it has {old} for {trait}, and this run {new}.")


def pop_recorded_calls(rewards: WeightedRewards | None, grader: CustomGrader | None) -> dict[str, RecordedCall]:
    """Returns, for an arm to store, one call of each of the user's functions since this was last asked."""
    calls = {f"reward/{name}": one.pop_recorded_call() for name, one in (rewards.functions if rewards else {}).items()}
    calls[GRADER] = grader.function.pop_recorded_call(MOST_GRADED_AGAIN) if grader else None
    return {key: call for key, call in calls.items() if call}


def changed_functions(
    folders: Sequence[ArmDir],
    problems: Iterable[Problem],
    rewards: WeightedRewards | None,
    verifier: Verifier,
    *,
    in_every_arm: bool = False,
) -> dict[str, str]:
    """Tries the user's functions on the calls that these arms stored: on two of each function, unless `in_every_arm`.

    Returns, for each function that now gives other values, a sentence that shows it.
    """
    functions: dict[str, tuple[UserFunction, Callable[[RewardInputs], Sequence[float]]]] = {
        f"reward/{name}": (one, partial(rewards.values_of, one))
        for name, one in (rewards.functions if rewards else {}).items()
        if rewards
    }
    if verifier.custom:
        functions[GRADER] = verifier.custom.function, verifier.custom
    if not (functions and folders):
        return {}
    by_key, changed = {problem_key(problem): problem for problem in problems}, {}
    stored = [folder.read_calls() or _calls_in_logs(folder, by_key, functions, verifier) for folder in folders]
    for key, (function, call_with) in functions.items():
        calls = [each[key] for each in stored if key in each and by_key.keys() >= set(each[key].problems)]
        calls.sort(key=lambda call: (call.varies, call.global_step))
        for call in calls if in_every_arm else calls[-2:]:
            inputs = RewardInputs(
                texts=call.texts,
                problems=[by_key[problem] for problem in call.problems],
                token_ids=call.token_ids,
                conversations=[Conversation(prompt=first, completion=rest) for first, rest in call.conversations],
                reply_start=call.reply_start,
                state=TrainerState(call.global_step, call.max_steps),
            )
            if rows := changed_rows(call, partial(call_with, inputs)):
                changed[key] = (
                    f"{function.title} has changed: it now gives other values to {len(rows):,} of {len(call.texts):,} "
                    f"stored replies, such as one to problem {inputs.problems[rows[0]].id}."
                )
                break
    return changed


def refuse_changed(changed: Mapping[str, str], where: object) -> None:
    require(
        not changed,
        f"{' '.join(changed.values())} {where} would mix two experiments. Choose another run_dir, or undo the change. "
        "If it only mends a fault, go on with reward.accept_edits=true.",
    )


def _calls_in_logs(
    folder: ArmDir,
    problems: Mapping[str, Problem],
    functions: Mapping[str, tuple[UserFunction, object]],
    verifier: Verifier,
) -> dict[str, RecordedCall]:
    """Makes calls of the samples and records of an arm that an earlier release wrote, which stored none."""
    if verifier.tools:  # Those releases had no tools, and a call with an environment is never stored.
        return {}
    samples, calls = folder.read_log(SAMPLES), {}

    def call(rows: Sequence[Mapping], value: str, step: int = 0, steps: int = 0) -> RecordedCall:
        return RecordedCall(
            texts=[row["response"] for row in rows],
            problems=[problem_key(Problem(id=row["id"], question=row["question"])) for row in rows],
            token_ids=[],
            reply_start=verifier.prompt.reply_start,
            global_step=step,
            max_steps=steps,
            values=[row[value] for row in rows],
        )

    for key, (function, _) in functions.items():
        if function.reads("completion_ids", "trainer_state"):  # Neither the tokens nor max_steps was stored.
            continue
        if key == GRADER:
            rows, questions = folder.read_log("predictions.jsonl"), {one.id: one.question for one in problems.values()}
            calls[key] = call(
                [row | {"question": questions.get(row["id"])} for row in rows[:MOST_GRADED_AGAIN]], "correct"
            )
        elif rows := [row for row in samples if key in row]:
            groups = [
                [row for row in rows if row["step"] == step] for step in sorted({row["step"] for row in rows})[-50:]
            ]
            found = [call(group, key, group[0]["step"] - 1, rows[-1]["step"]) for group in groups]
            calls[key] = max(found, key=lambda one: (one.varies, one.global_step))
    return {key: one for key, one in calls.items() if one.texts}
