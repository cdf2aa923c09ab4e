"""The margin: the largest gap that counts as none."""

from dataclasses import dataclass
from typing import Literal

Basis = Literal["accuracy", "gain", "errors"]


@dataclass(frozen=True, kw_only=True)
class MarginLimits:
    """The limits on a margin: `accuracy` of the oracle's accuracy, and `share` of its gain or of the errors left."""

    accuracy: float = 0.03
    share: float = 0.2


@dataclass(frozen=True, kw_only=True)
class Margin:
    """A verdict's margin, in the OPG's units. `basis` says which of the three limits set it."""

    value: float
    basis: Basis


def margin_for(margins: MarginLimits, *, standard: float, oracle: float, gain: float | None) -> Margin:
    """Takes the smallest of the three limits. The oracle's `gain` sets none if it is unknown or not positive."""
    limits: dict[Basis, float] = {"accuracy": margins.accuracy}
    if oracle > 0:
        limits["errors"] = margins.share * (1 - standard) / oracle
        if gain is not None and gain > 0:
            limits["gain"] = margins.share * gain / oracle
    basis = min(limits, key=lambda name: limits[name])
    return Margin(value=limits[basis], basis=basis)
