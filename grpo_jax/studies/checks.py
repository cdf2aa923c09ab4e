"""What is refused, or left out and named, before any training."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from grpo_jax.errors import require
from grpo_jax.models.hardware import GIB
from grpo_jax.sampling.responder import Responder
from grpo_jax.studies.settings import Settings
from grpo_jax.studies.workspace import Workspace
from grpo_jax.tasks.problem import Problem

# The presets' models are known without asking the hub.
PRESET_PARAMETERS = {"Qwen/Qwen2.5-3B-Instruct": 3_085_697_024, "Qwen/Qwen2.5-7B-Instruct": 7_615_283_200}
MOST_CPU_PARAMETERS = 2e9
CHECKPOINT_BYTES = 12


def check_training_settings(settings: Settings) -> None:
    require(settings.model.path, "Name the model to train: model.path=<hub id or folder>.")
    if "grpo" in settings.study.algorithms:
        require(
            settings.sampling.temperature > 0,
            "GRPO needs samples that differ: set sampling.temperature above 0. Scoring has evaluation.temperature.",
        )
        require(
            settings.train.prompts_per_step % settings.algo.minibatches == 0,
            f"algo.minibatches={settings.algo.minibatches} must divide "
            f"train.prompts_per_step={settings.train.prompts_per_step}.",
        )
    if "sft" in settings.study.algorithms and settings.sft.targets == "solutions":
        require(
            not settings.prompt.reply_start and settings.prompt.answer_format == "boxed",
            "A worked solution is a whole reply that ends in a box. With prompt.reply_start or bare answers, "
            "choose sft.targets=answers or sft.targets=sampled.",
        )


def check_fit(model: str, workspace: Workspace, *, training: bool) -> None:
    """The memory is a floor, from the copies of the weights that a device holds."""
    if not workspace.settings.hardware.check_fit:
        return
    hardware, parameters = workspace.hardware, _parameters(model, workspace)
    compute = 4 if hardware.dtype == "float32" else 2
    # Master weights, two moments and the summed gradient are shared out; each device has whole working copies.
    needed = parameters * (16 / hardware.mesh.size + 2 * compute if training else 2 * compute)
    smaller = "a smaller model (model=qwen2.5-0.5b or model=smollm2-135m), or +exp=quickstart, which runs on a CPU"
    require(
        needed <= hardware.memory_bytes,
        f"{'Training' if training else 'Scoring'} {model} needs at least {needed / GIB:.0f} GiB a device, and this "
        f"machine ({hardware}) has {hardware.memory_bytes / GIB:.0f} GiB. Use larger or more accelerators, {smaller}.",
    )
    require(
        not (training and hardware.on_cpu and parameters > MOST_CPU_PARAMETERS),
        f"JAX sees no accelerator, and {model} is too large to train on a CPU in useful time. Install the cuda or tpu "
        f"extra, or choose {smaller}. hardware.check_fit=false goes on all the same.",
    )


def check_disk(run_dir: Path, arms_to_train: int, model: str, workspace: Workspace) -> None:
    config = workspace.settings.checkpoint
    if not arms_to_train or not workspace.settings.hardware.check_fit:
        return
    # The old checkpoint is removed only once the new one is whole.
    count = config.keep * (arms_to_train if config.keep_finished else 1) + 1
    needed = count * CHECKPOINT_BYTES * _parameters(model, workspace)
    free = shutil.disk_usage(next(path for path in (run_dir, *run_dir.resolve().parents) if path.exists())).free
    require(
        needed <= free,
        f"The checkpoints of {arms_to_train} arms need {needed / GIB:.0f} GiB, and {run_dir} has {free / GIB:.0f} GiB "
        "free. Choose another run_dir, or checkpoint.keep_finished=false to delete each arm's once it is scored.",
    )


def _parameters(model: str, workspace: Workspace) -> int:
    return PRESET_PARAMETERS.get(model) or workspace.source(model).architecture.matrix_parameters


def trainable(
    problems: Sequence[Problem], split: str, responder: Responder, settings: Settings, context: int, notes: list[str]
) -> list[Problem]:
    """The problems that can be trained on. Those that cannot are named in `notes`; no prompt is ever cut."""
    limit = min(settings.sampling.max_prompt_tokens, context - settings.sampling.max_new_tokens)
    long = {problem.id: None for problem in problems if len(responder.encode(problem)) > limit}
    require(
        len(long) < len(problems),
        f"Every {split} prompt is longer than {limit} tokens. Raise sampling.max_prompt_tokens, "
        f"or lower sampling.max_new_tokens: the model's context is {context}.",
    )
    if long:
        notes.append(
            f"{len(long)} {split} prompts are over {limit} tokens and are not trained on: {_named(list(long))}."
        )
    return [problem for problem in problems if problem.id not in long]


def with_solutions(
    problems: Sequence[Problem], split: str, responder: Responder, context: int, notes: list[str]
) -> list[Problem]:
    def usable(problem: Problem) -> bool:
        length = len(responder.encode(problem)) + len(responder.tokenizer.encode_text(problem.solution))
        return bool(problem.solution.strip()) and length < context

    lacking = {problem.id: None for problem in problems if not usable(problem)}
    require(
        len(lacking) < len(problems),
        f"The {split} problems have no worked solutions. Choose sft.targets=answers or sft.targets=sampled.",
    )
    if lacking:
        notes.append(
            f"SFT leaves out {len(lacking)} {split} problems with no solution that fits: {_named(list(lacking))}."
        )
    return [problem for problem in problems if problem.id not in lacking]


def check_scorable(problems: Sequence[Problem], responder: Responder, max_new_tokens: int, context: int) -> None:
    long = [problem.id for problem in problems if len(responder.encode(problem)) + max_new_tokens > context]
    require(
        not long,
        f"{len(long)} test prompts leave no room for {max_new_tokens} new tokens in the model's context of {context}: "
        f"{_named(long)}. Test problems are never cut or dropped: lower sampling.max_new_tokens, or remove them.",
    )


def _named(ids: Sequence[str], most: int = 20) -> str:
    return ", ".join(ids[:most]) + (f" and {len(ids) - most:,} more" if len(ids) > most else "")
