"""Splits DeepScaleR, which has no test split, so that no repeat falls on both sides."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from grpo_jax.data.draws import draw
from grpo_jax.data.notation import plain_number, spelling, tidy
from grpo_jax.data.problem import AnswerGrader, Numbered, Problem
from grpo_jax.data.repeats import closest_twins, near_copies, plain


def split_deepscaler(rows: Numbered, grader: AnswerGrader | None, seed: int, notes: list[str]) -> dict[str, Numbered]:
    groups = _copies(rows)
    later = near_copies([same[0][1] for same in groups])
    groups = [same for place, same in enumerate(groups) if place not in later]
    copied = (place for place, same in enumerate(groups) if len(same) > 1)
    unlike = [place for place in copied if len({_spelt(one.answer) for _, one in groups[place]}) > 1]
    disputed = _disputed({place: groups[place] for place in unlike}, grader)
    # What only a grader can settle stays in train, so that every grader is tested on the same problems.
    plainly_agreed = sorted(set(range(len(groups))) - set(unlike))
    count = min(len(groups) // 10, len(plainly_agreed))
    held_out = {plainly_agreed[index] for index in draw(count, len(plainly_agreed), f"held out {seed}")}
    test = [groups[place][0] for place in sorted(held_out)]
    train = [same[0] for place, same in enumerate(groups) if place not in held_out and place not in disputed]
    # An instruction may show only between the two splits.
    while twins := closest_twins([one for _, one in train], [one for _, one in test]):
        repeated = {twin for twin, _ in twins.values()}
        train = [row for place, row in enumerate(train) if place not in repeated]
    _note(len(rows) - len(train) - len(test) - len(disputed), len(disputed), notes)
    return {"train": train, "test": test}


def _copies(rows: Numbered) -> list[Numbered]:
    copies = defaultdict(list)
    for number, problem in rows:
        copies["".join(plain(problem.question).split())].append((number, problem))
    return list(copies.values())


def _spelt(answer: str) -> object:
    number = plain_number(tidy(answer))
    return spelling(tidy(answer)) if number is None else number


def _disputed(groups: Mapping[int, Numbered], grader: AnswerGrader | None) -> set[int]:
    """Returns the places of the problems whose copies give different answers."""
    pairs = [
        (place, first, other)
        for place, ((_, first), *others) in groups.items()
        for _, other in others
        if _spelt(first.answer) != _spelt(other.answer)
    ]

    def accepted(given: Sequence[Problem], gold: Sequence[Problem]) -> list[bool]:
        if grader is None:
            return [False] * len(given)
        return [one.correct for one in grader.grade([f"\\boxed{{{problem.answer}}}" for problem in given], gold)]

    firsts, seconds = [first for _, first, _ in pairs], [other for _, _, other in pairs]
    # Both ways round, since the grader is not symmetric.
    verdicts = zip(pairs, accepted(firsts, seconds), accepted(seconds, firsts), strict=True)
    return {place for (place, _, _), *equal in verdicts if not any(equal)}


def _note(repeated: int, disputed: int, notes: list[str]) -> None:
    if repeated or disputed:
        notes.append(
            f"deepscaler: left out {repeated:,} repeated rows, and {disputed:,} problems whose copies give different "
            "answers."
        )
