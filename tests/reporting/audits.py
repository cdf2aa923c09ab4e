"""Run folders of the stress tests with a known truth, written as the runner writes them."""

import numpy as np

from grpo_jax.data.problem import Problem
from grpo_jax.runs.arm_dir import ArmDir, ResultDir
from grpo_jax.runs.identity import problems_fingerprint
from grpo_jax.runs.records import ArmEntry, ArmResult, Manifest, Record, ScoringSetup, StressTestDesigns, TrainingStats
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.runtime.storage import write_jsonl
from grpo_jax.stress.counterfactual.design import CounterfactualDesign
from grpo_jax.stress.counterfactual.pair import CounterfactualPair
from grpo_jax.stress.difficulty.design import DifficultyDesign
from grpo_jax.stress.distribution.design import DistributionDesign

BY_LEVEL = np.array([0.8, 0.7, 0.5, 0.4, 0.2])


def problem(name, number, text=""):
    return Problem(id=f"{name}-{number}", question=f"{text}What is {name} {number} + 38?", answer=str(number + 38))


def entry(name, seeds):
    if name == "base":
        return ArmEntry(name=name, algorithm=None, role="base", seeds=(0,))
    algorithm, role = name.split("-", 1)
    level = int(role.removeprefix("level")) if role.startswith("level") else None
    return ArmEntry(name=name, algorithm=algorithm, role="specialist" if level else role, seeds=seeds, level=level)


def result(problems, correct, recited=None, *, trained=False, text=""):
    def records(step):
        return [
            Record(
                set="test" if recited is None else "counterfactual",
                step=step,
                id=each.id,
                sample=0,
                response=f"{text}The answer is {int(each.answer) + (not correct[column])}.",
                gold=each.answer,
                correct=bool(correct[column]),
                recited=recited and recited[column],
            )
            for column, each in enumerate(problems)
        ]

    scoring = ScoringSetup(
        problems=problems_fingerprint(problems),
        problem_count=len(problems),
        samples=1,
        prompt={},
        decoding={},
        grader="math",
    )
    effort = TrainingStats(
        problems=40, steps=20, updates=20, tokens=99, seconds=9.0, peak_learning_rate=1, learning_rates={}
    )
    with_curve = trained and recited is None
    return ArmResult(
        scoring=scoring,
        effort=effort if with_curve else None,
        predictions=records(20 * trained),
        curve=records(10) if with_curve else [],
    )


def build_audit(
    run_dir,
    arms,
    *,
    twins=None,
    tests=("difficulty", "distribution", "counterfactual"),
    sizes=(50,) * 5,
    pair_count=150,
    seeds=(0,),
    text="",
    study="audit",
    not_run=None,
):
    """`arms` maps a name to its accuracy: one number, or one for each level. A problem's level is also its bin.

    `twins` maps a name to its ordinary accuracy, changed accuracy and recitation rate.
    """
    group = np.repeat(np.arange(len(sizes)), sizes)
    hardness = np.concatenate([(np.arange(size) + 0.5) / size for size in sizes])
    test = [problem("test", number) for number in range(len(group) + 1)]
    train = [problem("train", number) for number in range(60)]
    labels = {each.id: int(index) + 1 for each, index in zip(test, group, strict=False)}
    members = [tuple(id for id in labels if labels[id] == index + 1) for index in range(len(sizes))]
    rng = np.random.default_rng(0)
    distances = {id: level + float(rng.uniform(-0.4, 0.4)) for id, level in labels.items()}
    angles = dict(zip(labels, rng.uniform(0, 6.3, len(labels)), strict=True))
    pairs = [
        CounterfactualPair(
            id=f"{text}pair-{number}",
            family=(f"{text}rewrite", "base", "clock")[number % 3],
            changed=problem("changed", number, text),
            ordinary=problem("ordinary", number, text),
            recited=f"{text}{number + 39}",
            level=number % 2 + 1 if number % 3 else None,
            origin="generated" if number % 3 else "model-written",
        )
        for number in range(pair_count)
    ]
    designs = {
        "difficulty": DifficultyDesign(
            source="judge",
            levels=tuple(range(1, len(sizes) + 1)),
            labels={"dataset": {id: min(2, level) for id, level in labels.items()}, "judge": labels},
            balanced=tuple(id for ids in members for id in ids[:: len(ids) // min(sizes)]),
            problems_a_specialist=40,
            judge_model=f"{text}judge",
        ),
        "distribution": DistributionDesign(
            embeddings=f"{text}encoder",
            space="embedding",
            core=tuple(each.id for each in train[:20]),
            bins=tuple(members),
            distance_from_core=distances,
            distance_from_train={id: 9 - distance for id, distance in distances.items()},
            train_points={each.id: tuple(rng.normal(0, 0.3 if n < 20 else 3, 2)) for n, each in enumerate(train)},
            test_points={id: (far * np.cos(angles[id]), far * np.sin(angles[id])) for id, far in distances.items()},
        ),
        "counterfactual": CounterfactualDesign(pairs=tuple(pairs)),
    }
    entries = tuple(entry(name, seeds) for name in arms)
    both = [twin for pair in pairs for twin in (pair.ordinary, pair.changed)]
    place = (np.arange(pair_count) + 0.5) / pair_count
    for each in entries:
        correct = [*(hardness < np.broadcast_to(arms[each.name], len(sizes))[group]), False]
        for seed in each.seeds:
            folder, trained = RunDir(run_dir).arm(each.name, seed).path, each.algorithm in ("grpo", "sft")
            ResultDir(folder).write_result(result(test, correct, trained=trained))
            if "counterfactual" in tests and each.role in ("base", "standard"):
                ordinary, changed, recited = (twins or {}).get(each.name, (0.8, 0.4, 0.3))
                right = np.stack([place < ordinary, place < changed], axis=1).ravel()
                recites = [flag for at in place for flag in (None, bool(changed < at < changed + recited))]
                scored = result(both, right, recites, trained=trained, text=text)
                ArmDir(folder).of_set("counterfactual").write_result(scored)
    run = Manifest(study=study, model="tiny", benchmark="arithmetic", arms=entries, command=("python",), config={})
    RunDir(run_dir).write_manifest(run, train, test)
    RunDir(run_dir).write_designs(
        StressTestDesigns(by_test={test: designs[test] for test in tests}, not_run=not_run or {})
    )
    return run_dir


def without_gradient(run_dir, arm, seeds):
    for seed in seeds:
        rows = [{"step": step, "flat_groups": 1.0} for step in range(1, 21)]
        write_jsonl(RunDir(run_dir).arm(arm, seed).path / "metrics.jsonl", rows)


def specialists(rows):
    return {f"grpo-level{index + 1}": row for index, row in enumerate(rows)}


FULL = {
    "base": BY_LEVEL,
    "grpo-standard": BY_LEVEL + 0.1,
    "grpo-oracle": BY_LEVEL + np.array([0.1, 0.1, 0.1, 0.2, 0.4]),
    "sft-standard": BY_LEVEL - 0.1,
    **specialists(BY_LEVEL + 0.02 * np.arange(5)[:, None] + 0.1 * np.eye(5)),
    "grpo-core": BY_LEVEL + np.array([0.2, 0.1, 0.0, -0.1, -0.2]),
    "grpo-random": BY_LEVEL + 0.06,
}
