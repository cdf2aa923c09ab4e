"""What is refused, or left out and named, before any training."""

from collections.abc import Sequence
from dataclasses import replace

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig
from grpo_jax.data.splits import Splits
from grpo_jax.errors import require
from grpo_jax.sampling.rollouts import RolloutGenerator
from grpo_jax.study.loader import ModelLoader
from grpo_jax.study.settings import Settings
from grpo_jax.training.sft import SFTConfig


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
            takes_solutions(settings.prompt),
            "A worked solution is a whole reply that ends in a box. With prompt.reply_start or bare answers, "
            "choose sft.targets=answers or sft.targets=sampled.",
        )


def takes_solutions(prompt: PromptConfig) -> bool:
    return not prompt.reply_start and prompt.answer_format != "bare"


def control_sft(config: SFTConfig, prompt: PromptConfig, splits: Splits) -> SFTConfig:
    """An SFT arm that is only there as a control learns bare answers where worked solutions cannot be had."""
    if config.targets != "solutions":
        return config
    if not takes_solutions(prompt):
        cause = "the prompt leaves no room for a worked solution"
    elif 2 * sum(bool(problem.solution.strip()) for problem in splits.train) < len(splits.train):
        cause = "most train problems have no worked solution"
    else:
        return config
    splits.notes.append(f"The SFT control learns answers alone (sft.targets=answers), as {cause}.")
    return replace(config, targets="answers")


def usable_splits(algorithm: str, splits: Splits, sft: SFTConfig, settings: Settings, loader: ModelLoader) -> Splits:
    """The problems that an algorithm can train on. Test problems are trained on only by an oracle."""
    model = str(settings.model.path)
    generator, context = loader.generator(model), loader.context(model)

    def usable(split: str) -> list[Problem]:
        problems = trainable(getattr(splits, split), split, generator, settings, context, splits.notes)
        if algorithm == "sft" and sft.targets == "solutions":
            return with_solutions(problems, split, generator, context, splits.notes)
        if algorithm == "sft" and sft.targets == "answers":
            lacking = [problem.id for problem in problems if not problem.answer]
            require(
                not lacking,
                f"{len(lacking):,} {split} problems have no answer for SFT to teach ({named(lacking, 3)}). "
                "Choose sft.targets=sampled.",
            )
        return problems

    has_oracle = settings.study.has_oracle and algorithm in settings.study.algorithms
    return Splits(usable("train"), usable("test") if has_oracle else [], splits.notes)


def trainable(
    problems: Sequence[Problem],
    split: str,
    generator: RolloutGenerator,
    settings: Settings,
    context: int,
    notes: list[str],
) -> list[Problem]:
    """The problems that can be trained on. Those that cannot are named in `notes`; no prompt is ever cut."""
    limit = min(settings.sampling.max_prompt_tokens, context - settings.sampling.max_new_tokens)
    long = {problem.id: None for problem in problems if len(generator.encode(problem)) > limit}
    require(
        len(long) < len(problems),
        f"Every {split} prompt is longer than {limit} tokens. Raise sampling.max_prompt_tokens, "
        f"or lower sampling.max_new_tokens: the model's context is {context}.",
    )
    if long:
        notes.append(
            f"{len(long)} {split} prompts are over {limit} tokens and are not trained on: {named(list(long))}."
        )
    spelling = sum(generator.tokenizer.spells_control(problem.question) for problem in problems)
    if 2 * spelling > len(problems) and not generator.prompt.raw:
        notes.append(
            f"{spelling:,} {split} prompts spell out control tokens, which stay text. If they have been through a chat "
            "template already, set prompt.raw=true."
        )
    return [problem for problem in problems if problem.id not in long]


def with_solutions(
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
            f"SFT leaves out {len(lacking)} {split} problems with no solution that fits: {named(list(lacking))}."
        )
    return [problem for problem in problems if problem.id not in lacking]


def check_scorable(problems: Sequence[Problem], generator: RolloutGenerator, max_new_tokens: int, context: int) -> None:
    prompt, reads_thoughts = generator.prompt, generator.custom_grader or generator.grader.counted("<think>")
    if prompt.answer_format == "bare" and prompt.reply_start and "<think>" not in prompt.reply_start:
        require(
            reads_thoughts or not any(map(generator.opens_thinking, problems)),
            "The chat template opens a <think>, and an answer inside it would not count. "
            "Begin prompt.reply_start with </think>, or turn thinking off in prompt.chat_template_kwargs.",
        )
    long = [problem.id for problem in problems if len(generator.encode(problem)) + max_new_tokens > context]
    require(
        not long,
        f"{len(long)} test prompts leave no room for {max_new_tokens} new tokens in the model's context of {context}: "
        f"{named(long)}. Test problems are never cut or dropped: lower sampling.max_new_tokens, or remove them.",
    )


def named(ids: Sequence[str], most: int = 20) -> str:
    return ", ".join(ids[:most]) + (f" and {len(ids) - most:,} more" if len(ids) > most else "")
