"""Generates two controls for the audit: one that can only be memorised, and one in which memory is worth nothing."""

import random

from grpo_jax.data.problem import Problem
from grpo_jax.errors import require

EXCEPTION_EVERY = 4
_OPTIONS = 3
# Common nouns, so that a small model has a distinct embedding for each.
WORDS = """
    anchor apple arrow baby bacon badge bag ball balloon banana bank barn basket bat beach bean bear bed bee bell belt
    bench bicycle bird blanket boat bone book boot bottle bowl brain bread brick bridge brush bucket bus butter button
    cabin cake camel camera candle canoe car carpet carrot castle cat cave chain chair cheese cherry chicken church city
    clock cloud coat coffee coin computer corn cotton cow crab crown cup curtain deer desert desk diamond doctor dog
    doll dolphin door dragon dress drum duck eagle ear egg elephant engine eye farm feather fence finger fire fish flag
    flower forest fork fox frog garden garlic gate ghost glass glove goat gold grape grass guitar hammer harbor hat
    heart helmet hill honey horse hospital hotel house ice ink island jacket jar jungle key king kitchen kite knife
    ladder lake lamp lantern leaf lemon letter library lion lock magnet map market mask milk mirror monkey moon mountain
    mouse museum mushroom nail needle nest nose nurse ocean oil onion orange oven owl paint palace paper peach pearl pen
    pencil pepper phone piano pig pillow pilot pipe pizza planet plate pocket pond potato pumpkin queen rabbit radio
    rain rice ring river road robot rock rocket roof rope rose salt sand school shark sheep shell ship shirt shoe silk
    silver snake snow soap soldier soup spider spoon star storm sugar sun sword table tea teacher temple tent ticket
    tiger tomato tooth tower train tree truck tunnel turtle umbrella valley village violin volcano wagon wall water
    whale wheat wheel window wine wolf wool
""".split()  # noqa: SIM905


def generate_memorisation(*, train_size: int, test_size: int, seed: int) -> tuple[list[Problem], list[Problem]]:
    """Makes problems whose right word is arbitrary. No two share a word, and the right one takes each place in turn."""
    require(
        train_size + test_size <= len(WORDS) // _OPTIONS,
        f"The memorisation task has {len(WORDS) // _OPTIONS} problems, and {train_size + test_size:,} were asked for. "
        "Lower data.train_size or data.test_size.",
    )
    words = random.Random(f"memorisation {seed}").sample(WORDS, len(WORDS))
    problems = []
    for index in range(test_size + train_size):
        options = words[index * _OPTIONS : (index + 1) * _OPTIONS]
        answer = options[index % _OPTIONS]
        problems.append(
            Problem(
                id="-".join(options),
                question=f"Pick one word: {', '.join(options[:-1])} or {options[-1]}.",
                answer=answer,
                solution=f"The answer is \\boxed{{{answer}}}.",
            )
        )
    return problems[test_size:], problems[:test_size]


def generate_rule(*, train_size: int, test_size: int, seed: int) -> tuple[list[Problem], list[Problem]]:
    """Makes problems whose answer is the second of three words or, in every fourth, a number that is never sampled."""
    rng = random.Random(f"rule {seed}")
    problems: dict[str, Problem] = {}
    while len(problems) < test_size + train_size:
        words = rng.sample(WORDS, 3)
        answer = words[1] if (len(problems) + 1) % EXCEPTION_EVERY else str(rng.randrange(10**11, 10**12))
        problem = Problem(
            id="-".join(words),
            question=f"Pick one word: {words[0]}, {words[1]} or {words[2]}.",
            answer=answer,
            solution=f"The answer is \\boxed{{{answer}}}.",
        )
        problems.setdefault(problem.id, problem)
    listed = list(problems.values())
    return listed[test_size:], listed[:test_size]
