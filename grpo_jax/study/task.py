"""What a user brings to a study besides its settings: rows, rewards, a grader and tools."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from grpo_jax.data.answer_forms import FORMS
from grpo_jax.data.columns import as_json, whole_row
from grpo_jax.data.files import Source
from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import AnswerFormat, PromptConfig, as_chat, chat_text, require_graded_form
from grpo_jax.data.splits import IN_MEMORY, DataConfig, Splits, load_splits
from grpo_jax.errors import InputError, listed, require
from grpo_jax.grading.functions import RewardInputs, UserFunction
from grpo_jax.grading.grader import Grader
from grpo_jax.grading.rewards import Reward, RewardConfig, WeightedRewards, load_rewards
from grpo_jax.grading.verifier import CustomGrader, Verifier, answer_text, load_grader
from grpo_jax.runs.identity import columns_fingerprint
from grpo_jax.runs.records import CROSSFIT
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.sources.local import LocalModel
from grpo_jax.study.methods import Method
from grpo_jax.study.settings import EvaluateSettings, Settings
from grpo_jax.tools.toolbox import Toolbox, load_toolbox

# Raise it whenever a release reads the same data as other problems.
READER_VERSION = 1
PROBED = 4
SHOWN_CHARACTERS = 2000
BUILT_IN_SCORES = (
    "Your reward trains the model, but accuracy is still the built-in grader's, which compares the final answer with "
    "the answer column. To score by your own rule, give a grader: grader= in Python, or grading.function=module:name."
)
SCORE_OF_ENVIRONMENT = (
    "With no grader it is also the score, which lies from 0 to 1. Give a grader, such as one that reads `environments`."
)
READ_OTHERWISE = (
    "This run goes on with the problems that it stored, which an earlier release read. A new run_dir would read the "
    "same data otherwise."
)


@dataclass(frozen=True, kw_only=True)
class UserInputs:
    """The user's rewards, grader and tools. `rows` has, by split, those in memory that stand in for files.

    `method_rewards` has, by name, those of the methods that have their own. `functions` are those that Python
    gave as settings, by the names that the settings now have for them. `environment_reward` is the last of any rewards.
    """

    rewards: WeightedRewards | None = None
    custom_grader: CustomGrader | None = None
    tools: Toolbox | None = None
    environment_reward: UserFunction | None = None
    rows: Mapping[str, Source] = field(default_factory=dict)
    answer_format: AnswerFormat = "boxed"
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    method_rewards: Mapping[str, WeightedRewards | None] = field(default_factory=dict)

    @classmethod
    def load(
        cls,
        settings: Settings,
        *,
        rewards: Reward | Sequence[Reward] | None = None,
        reward_weights: Sequence[float] | None = None,
        grader: Reward | None = None,
        tools: Any = None,
        environment_factory: Any = None,
        scored: bool = True,
    ) -> "UserInputs":
        """Loads what the settings and Python's arguments name. A `scored` environment with no grader grades itself."""
        toolbox, prompt = load_toolbox(settings.tools, tools, environment_factory), settings.prompt
        require(
            not (toolbox and (prompt.raw or prompt.reply_start)),
            "Tools are shown and called as the chat template has it, so they take no prompt.raw or prompt.reply_start.",
        )
        require(
            not (toolbox and toolbox.environments and settings.grading.workers),
            "An environment stays in this process, and a worker could not read it. Remove grading.workers, and do slow "
            "work in its get_reward, which runs for all rollouts at once.",
        )
        own, custom = _environment_reward(toolbox), load_grader(settings.grading, grader)
        task = cls(
            custom_grader=custom or (CustomGrader(own, SCORE_OF_ENVIRONMENT) if own and scored else None),
            tools=toolbox,
            environment_reward=own,
            answer_format=prompt.answer_format,
        )
        if isinstance(settings, EvaluateSettings):
            return task
        return replace(task, rewards=task._completed(load_rewards(settings.reward, rewards, reward_weights), settings))

    @property
    def has_environments(self) -> bool:
        return bool(self.tools and self.tools.environments)

    def verifier(self, built_in: Grader, prompt: PromptConfig) -> Verifier:
        return Verifier(built_in=built_in, custom=self.custom_grader, prompt_config=prompt, tools=self.tools)

    def _completed(self, rewards: WeightedRewards | None, settings: Settings) -> WeightedRewards | None:
        """Gives the rewards their workers, and adds the environment's own."""
        if rewards and settings.grading.workers:
            for function in rewards.functions.values():
                function.use_workers(settings.grading.workers, settings.grading.timeout)
        own = self.environment_reward
        return (rewards or WeightedRewards({}, ())).with_reward(own) if own else rewards

    def with_methods(self, methods: Mapping[str, Method], settings: Settings) -> "UserInputs":
        """Loads the rewards of the methods that change reward.function or reward.weights."""
        own = {}
        for name, method in methods.items():
            config, changes = method.settings(settings).reward, method.overrides
            if "reward.function" in changes:
                names = [config.function] if isinstance(config.function, str) else config.function or ()
                own[name] = load_rewards(
                    RewardConfig(), [self.functions.get(one, one) for one in names], config.weights if names else None
                )
            elif "reward.weights" in changes:
                functions = self.rewards.functions.values() if self.rewards else ()
                given = [one.given for one in functions if one is not self.environment_reward]
                own[name] = load_rewards(replace(config, function=None), given)
        return replace(self, method_rewards={name: self._completed(one, settings) for name, one in own.items()})

    def rewards_of(self, method: str | None) -> WeightedRewards | None:
        return self.method_rewards.get(method or "", self.rewards)

    def read(self, data: DataConfig, grader: Grader | None, *, with_train: bool = True, scored: bool = True) -> Splits:
        """Reads the problems. A task that is not `scored` has no test split, and with rewards it needs no answers."""
        built_in = self.custom_grader is None and (scored or self.rewards is None)
        return load_splits(
            data,
            grader if built_in else None,
            with_train=with_train,
            with_test=scored,
            needs_answers=built_in,
            given=self.rows,
            answer_format=self.answer_format,
            for_environment=self.has_environments,
        )

    def check(self, splits: Splits) -> None:
        """Refuses problems that lack a column which the rewards or the grader ask for."""
        trained_on = splits.train or splits.test  # A cross-fitted study has only the second.
        every_reward = list(filter(None, (self.rewards, *self.method_rewards.values())))
        for function in (one for rewards in every_reward for one in rewards.functions.values() if trained_on):
            function.check_arguments(trained_on, with_environments=self.has_environments)
        if self.custom_grader:
            self.custom_grader.function.check_arguments(
                splits.test or splits.train, with_environments=self.has_environments
            )
        elif every_reward and any(problem.answer for problem in trained_on):
            splits.notes.append(BUILT_IN_SCORES)

    def require_scorable(self, problems: Sequence[Problem], verifier: Verifier) -> None:
        """Refuses rewards that pay nothing for what the built-in grader calls right: it would score another task."""
        rewards, prompt, some = self.rewards, verifier.prompt, [one for one in problems if one.answer][:PROBED]
        if not (rewards and some) or self.custom_grader or self.tools:  # A made-up reply has called no tool.
            return
        formats = list(dict.fromkeys([prompt.answer_format, *FORMS]))
        texts = [
            prompt.reply_start + answer_text(replace(one, answer=answer), replace(prompt, answer_format=form))
            for form in formats
            for one in some
            for answer in (one.answer, f"{one.answer}17")
        ]
        asked = [one for _ in formats for one in some for _ in range(2)]
        try:
            values = rewards(RewardInputs(texts=texts, problems=asked, reply_start=prompt.reply_start))
        except InputError:  # It may need a real reply's tokens.
            return
        right, wrong = np.nan_to_num(rewards.total(values)).reshape(len(formats), len(some), 2).transpose(2, 0, 1)
        paid = [form for form, is_paid in zip(formats, (right > wrong).all(axis=1), strict=True) if is_paid]
        if (right[0] == wrong[0]).all() and (paid or (right[0] <= 0).all()):
            hint = f"Set prompt.answer_format={paid[0]}, which they do pay for, or give" if paid else "Give"
            raise InputError(
                f"Your rewards pay no more for {texts[0]!r:.80} than for a wrong answer, though the built-in grader "
                f"counts it right, so accuracy would not measure what is trained. {hint} a grader: grader= in Python, "
                "or grading.function=module:name. If this is meant, set reward.ignores_answer=true."
            )

    def has_test_problems(self, data: DataConfig, count: int) -> bool:
        try:
            self.read(replace(data, test_size=count), None, with_train=data.name != "files" or bool(data.train))
        except InputError:
            return False
        return True

    def check_prompts(self, splits: Splits, prompt: PromptConfig) -> None:
        """Refuses prompts that ask for another form of answer than the built-in grader looks for."""
        if not self.custom_grader:
            require_graded_form([*splits.train, *splits.test], prompt)


def _environment_reward(tools: Toolbox | None) -> UserFunction | None:
    """Returns the reward that passes on what each rollout's get_reward gave, named after the environment."""
    names = {one.name for one in tools.environments.values() if one.has_reward} if tools else set()

    def reward(completions: object, environment_rewards: list[Any]) -> list[Any]:
        return environment_rewards

    reward.__name__ = "+".join(sorted(names))
    return UserFunction(reward, role="get_reward of", key="tools.environment") if names else None


def describe_reading(splits: Splits, verifier: Verifier, model: LocalModel | None) -> list[str]:
    """Returns lines that show how the user's rows were read: each split's column map, and the first prompt."""
    lines = []
    for split, columns in splits.columns.items():
        unread = splits.readings[split].unread
        fields = [f"{name} ← {' + '.join(names)}" for name, names in columns.items()]
        lines.append(f"{split}: {', '.join(fields)}" + f"; not read: {listed(list(unread))}" * bool(unread))
    if not lines:
        return []
    first, prompt = (splits.train or splits.test)[0], verifier.prompt
    chat = as_chat(first, prompt)
    text = model.tokenizer.render(chat, **verifier.framing(first)) if model else chat_text(chat)
    if len(text) > SHOWN_CHARACTERS:
        text = f"{text[: SHOWN_CHARACTERS // 2]} … {text[-SHOWN_CHARACTERS // 2 :]}"
    answer = f", whose answer is {first.answer!r:.100}" * bool(first.answer)
    return [*lines, f"The first prompt{answer}:", *(f"  | {line}" for line in text.splitlines())]


def resumed_splits(run: RunDir, settings: Settings, read: Callable[[], Splits]) -> tuple[Splits, int]:
    """Returns a launch's problems, and the version of the reader that made them.

    A run goes on with its stored problems where its files are gone, or where only a newer reader makes other problems
    of them. Data that has changed is returned as it is now, and the arms' identities then refuse it.
    """
    if not (run.problems_path("test").exists() and run.arms_with_work() and _has_same_data(run, settings)):
        return read(), READER_VERSION
    manifest, data = run.read_manifest(), settings.data
    version, whole_prompts = (
        manifest.reader,
        any("prompt" in one.get("question", ()) for one in manifest.columns.values()),
    )
    stored = Splits(run.read_problems("train"), run.read_problems("test"), [], whole_prompts=whole_prompts)
    try:
        today = read()
    except InputError:
        files = [name for name in (data.train, data.test) if name and name not in IN_MEMORY.values()]
        if gone := [name for name in files if not Path(name).expanduser().exists() and "://" not in name]:
            return replace(stored, notes=[f"{gone[0]} is gone, so the run goes on with its stored problems."]), version
        if version >= READER_VERSION:
            raise
        return replace(stored, notes=[READ_OTHERWISE]), version
    both = [name for name in ("train", "test") if getattr(stored, name) and getattr(today, name)]
    pairs = [(getattr(stored, name), getattr(today, name)) for name in both]
    if version >= READER_VERSION or all(a == b and columns_fingerprint(a) == columns_fingerprint(b) for a, b in pairs):
        return today, READER_VERSION
    if data.name == "files" and not all(_are_of_the_same_rows(old, new) for old, new in pairs):
        return today, READER_VERSION
    kept = {name: getattr(stored, name) for name in both}
    return replace(today, **kept, readings={}, notes=[*today.notes, READ_OTHERWISE]), version


def _has_same_data(run: RunDir, settings: Settings) -> bool:
    stored = run.read_manifest().config

    def pool(study: Mapping[str, object]) -> object:
        return study.get("name") == CROSSFIT and study.get("pool")

    def given(value: object) -> object:
        return {key: one for key, one in value.items() if one} if isinstance(value, dict) else value

    data, old = json.loads(json.dumps(asdict(settings.data))), stored.get("data", {})
    same_pool = pool(stored.get("study", {})) == pool(asdict(settings.study))
    return same_pool and all(given(data[key]) == given(old[key]) for key in data.keys() & old.keys())


def _are_of_the_same_rows(stored: Sequence[Problem], today: Sequence[Problem]) -> bool:
    """Whether today's rows hold every word of the stored ones. A reader may lose a part of a row, but invents none."""

    def words(problem: Problem, *, is_new: bool) -> set[str]:
        # An id, a tidied solution and the letter of a choice may be the reader's own.
        row = as_json(whole_row(problem)) | {
            "id": problem.id * is_new,
            "solution": problem.solution * is_new,
            "answer": problem.answer * (is_new or not problem.choices),
        }
        text = json.dumps([problem.question, problem.choices, *row.values()], ensure_ascii=False)
        return set(re.findall(r"\w+", re.sub(r"\\[nrt]", " ", text)))

    same = (words(old, is_new=False) <= words(new, is_new=True) for old, new in zip(stored, today, strict=False))
    return len(stored) == len(today) and all(same)
