"""What is refused, or left out and named, before any training."""

from collections.abc import Sequence

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig
from grpo_jax.errors import listed, require
from grpo_jax.grading.verifier import Verifier
from grpo_jax.sampling.rollouts import RolloutGenerator
from grpo_jax.sources.local import LocalModel
from grpo_jax.training.settings import TrainingSettings


def check_training_settings(settings: TrainingSettings, algorithms: Sequence[str]) -> None:
    if "grpo" in algorithms:
        require(
            settings.sampling.temperature > 0,
            "GRPO needs samples that differ: set sampling.temperature above 0. Scoring has evaluation.temperature.",
        )
        require(
            settings.train.prompts_per_step % settings.algo.minibatches == 0,
            f"algo.minibatches={settings.algo.minibatches} must divide "
            f"train.prompts_per_step={settings.train.prompts_per_step}.",
        )
        require(
            settings.algo.overlong_buffer <= settings.sampling.max_new_tokens,
            "algo.overlong_buffer is a part of sampling.max_new_tokens, and cannot be more.",
        )
    if "sft" in algorithms and settings.sft.targets == "solutions":
        require(
            takes_solutions(settings.prompt),
            "A worked solution is a whole reply that ends in a box. With prompt.reply_start or bare answers, "
            "choose sft.targets=answers or sft.targets=sampled.",
        )


def takes_solutions(prompt: PromptConfig) -> bool:
    return not prompt.reply_start and prompt.answer_format != "bare"


def trainable(
    problems: Sequence[Problem],
    split: str,
    algorithm: str,
    *,
    model: LocalModel,
    verifier: Verifier,
    settings: TrainingSettings,
    notes: list[str],
) -> list[Problem]:
    """Returns the problems that this algorithm can train on, and names the others in `notes`. No prompt is ever cut."""
    generator, context = model.generator(verifier), model.files.context
    generator.check_tools(problems)
    require(
        not (verifier.tools and algorithm == "sft" and settings.sft.targets == "sampled"),
        "SFT learns one reply to a prompt, so it cannot sample its targets with tools. Give it solutions.",
    )
    problems = _short_enough(problems, split, generator, settings, context, notes)
    if algorithm == "sft" and settings.sft.targets == "solutions":
        return _with_solutions(problems, split, generator, context, notes)
    if algorithm == "sft" and settings.sft.targets == "answers":
        lacking = [problem.id for problem in problems if not problem.answer]
        require(
            not lacking,
            f"{len(lacking):,} {split} problems have no answer for SFT to teach ({listed(lacking, 3)}). "
            "Choose sft.targets=sampled.",
        )
    return problems


def _short_enough(
    problems: Sequence[Problem],
    split: str,
    generator: RolloutGenerator,
    settings: TrainingSettings,
    context: int,
    notes: list[str],
) -> list[Problem]:
    limit = min(settings.sampling.max_prompt_tokens, context - settings.sampling.max_new_tokens)
    long = {problem.id: None for problem in problems if len(generator.encode(problem)) > limit}
    require(
        len(long) < len(problems),
        f"Every {split} prompt is longer than {limit} tokens. Raise sampling.max_prompt_tokens, "
        f"or lower sampling.max_new_tokens: the model's context is {context}.",
    )
    if long:
        notes.append(
            f"{len(long)} {split} prompts are over {limit} tokens and are not trained on: {listed(list(long))}."
        )
    spelling = sum(generator.tokenizer.spells_control(problem.question) for problem in problems)
    if 2 * spelling > len(problems) and not generator.verifier.prompt.raw:
        notes.append(
            f"{spelling:,} {split} prompts spell out control tokens, which stay text. If they have been through a chat "
            "template already, set prompt.raw=true."
        )
    return [problem for problem in problems if problem.id not in long]


def _with_solutions(
    problems: Sequence[Problem], split: str, generator: RolloutGenerator, context: int, notes: list[str]
) -> list[Problem]:
    def usable(problem: Problem) -> bool:
        length = len(generator.encode(problem)) + len(generator.tokenizer.encode_text(problem.solution))
        return bool(problem.solution.strip()) and length < context

    lacking = {problem.id: None for problem in problems if not usable(problem)}
    require(
        len(lacking) < len(problems),
        f"The {split} problems have no worked solutions. Choose sft.targets=answers or sft.targets=sampled.",
    )
    if lacking:
        notes.append(
            f"SFT leaves out {len(lacking)} {split} problems with no solution that fits: {listed(list(lacking))}."
        )
    return [problem for problem in problems if problem.id not in lacking]
