"""Run folders with a known truth, written as the trainer writes them."""

import io

import numpy as np
import pytest
from rich.console import Console

from grpo_jax.data.problem import Problem
from grpo_jax.runs.identity import problems_fingerprint
from grpo_jax.runs.records import ArmEntry, ArmResult, Manifest, Record, ScoringSetup, TrainingStats
from grpo_jax.runs.run_dir import RunDir

STEPS_BETWEEN_SCORES = 100


def sums(prefix, firsts):
    return [Problem(id=f"{prefix}-{n}", question=f"What is {n} + 38?", answer=str(n + 38)) for n in firsts]


def build_run(run_dir, arms, *, problems=400, seeds=(0, 1, 2), repeats=0, samples=1, noise=0.002, response=None, **run):
    """`arms` maps (algorithm, role, fraction) to its true accuracy at each scored step."""
    rng = np.random.default_rng(0)
    test = sums("test", range(problems))
    train = sums("train", range(problems - repeats, 2 * problems))
    difficulty = (rng.permutation(problems) + 0.5) / problems
    scoring = ScoringSetup(
        problems=problems_fingerprint(test),
        problem_count=problems,
        samples=samples,
        prompt={"system": "Be brief."},
        decoding={"temperature": 0.0},
        grader="math",
    )

    def score(step, accuracy):
        right = difficulty[:, None] + rng.normal(0, noise, (problems, samples)) < accuracy
        return [
            Record(
                set="test",
                step=step,
                id=problem.id,
                sample=sample,
                response=response or f"The answer is {int(problem.answer) + (not correct)}.",
                gold=problem.answer,
                correct=correct,
                lenient=correct or index % 10 == 0,
                cut_off=not correct and index % 20 == 1,
            )
            for index, problem in enumerate(test)
            for sample, correct in enumerate(right[index].tolist())
        ]

    entries = []
    for (algorithm, role, fraction), accuracies in arms.items():
        name = "-".join(filter(None, (algorithm, role, f"{100 * fraction:g}" if fraction < 1 else "")))
        entry = ArmEntry(
            name=name, algorithm=algorithm, role=role, seeds=seeds if algorithm else (0,), fraction=fraction
        )
        entries.append(entry)
        steps = [STEPS_BETWEEN_SCORES * (index + 1) * bool(algorithm) for index in range(len(accuracies))]
        effort = TrainingStats(
            problems=problems,
            steps=steps[-1],
            updates=steps[-1],
            tokens=320 * steps[-1],
            seconds=4.0 * steps[-1],
            peak_learning_rate=1e-5,
            learning_rates=dict.fromkeys(steps, 1e-5),
        )
        for seed in entry.seeds:
            *earlier, final = map(score, steps, accuracies)
            curve = [record for records in earlier for record in records]
            result = ArmResult(scoring=scoring, effort=effort if algorithm else None, predictions=final, curve=curve)
            RunDir(run_dir).arm(name, seed).write_result(result)
    config = {
        "algo": {"name": "grpo"},
        "data": {"train_size": None, "test_size": None},
        "train": {"prompts_per_step": 8},
    }
    defaults = {
        "study": "opg",
        "model": "tiny",
        "benchmark": "arithmetic",
        "command": ("python", "a b"),
        "config": config,
    }
    RunDir(run_dir).write_manifest(Manifest(arms=tuple(entries), **defaults | run), train, test)
    return run_dir


@pytest.fixture
def make_run(tmp_path):
    def make(*, name="run", base=0.2, standard=(0.6,), oracle=(0.6, 0.6, 0.6), algorithm="grpo", extra=None, **options):
        arms = {
            (None, "base", 1.0): (base,),
            (algorithm, "standard", 1.0): standard,
            (algorithm, "oracle", 1.0): oracle,
        }
        wanted = {arm: accuracies for arm, accuracies in arms.items() if accuracies}
        return build_run(tmp_path / name, wanted | (extra or {}), **options)

    return make


@pytest.fixture
def console():
    return Console(file=io.StringIO(), width=80)
