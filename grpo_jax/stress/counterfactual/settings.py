"""The counterfactual test's settings. docs/stress_tests.md explains each."""

from dataclasses import dataclass

from grpo_jax.errors import require
from grpo_jax.stress.counterfactual.generator import FAMILIES, LEVELS

LEAST_PAIRS = 2


@dataclass(frozen=True, kw_only=True)
class CounterfactualConfig:
    """Pairs are generated, unless they are read from `file` or the judge is to `rewrite` test problems."""

    file: str | None = None
    rewrite: bool = False
    pairs: int = 500
    families: tuple[str, ...] = tuple(FAMILIES)
    levels: tuple[int, ...] = tuple(LEVELS)
    solutions: int = 3
    sft_control: bool = True

    def __post_init__(self) -> None:
        require(not (self.file and self.rewrite), "Give counterfactual.file or counterfactual.rewrite=true, not both.")
        require(self.pairs >= LEAST_PAIRS, f"counterfactual.pairs must be at least {LEAST_PAIRS}.")
        require(self.solutions >= 2, "counterfactual.solutions must be at least 2, for them to agree.")
