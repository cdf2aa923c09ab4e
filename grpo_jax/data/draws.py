import random


def draw(count: int, total: int, seed: str) -> list[int]:
    """Draws sorted indices. With one seed, a smaller draw lies inside a larger one."""
    return sorted(random.Random(seed).sample(range(total), total)[:count])
