"""How small a gap counts as none."""

from dataclasses import dataclass
from typing import Literal

Basis = Literal["accuracy", "gain", "errors"]


@dataclass(frozen=True, kw_only=True)
class Margins:
    """A gap is none only if it is under `accuracy` of the oracle's accuracy, and under `share` of what was at stake."""

    accuracy: float = 0.03
    share: float = 0.2


@dataclass(frozen=True, kw_only=True)
class Margin:
    """`value` is in the OPG's units, and `basis` says which of the three limits set it."""

    value: float
    basis: Basis


def margin_for(margins: Margins, *, standard: float, oracle: float, gain: float | None) -> Margin:
    """`gain` is the oracle's over the base model. Where it is unknown or none, it sets no limit."""
    limits: dict[Basis, float] = {"accuracy": margins.accuracy}
    if oracle > 0:
        limits["errors"] = margins.share * (1 - standard) / oracle
        if gain is not None and gain > 0:
            limits["gain"] = margins.share * gain / oracle
    basis = min(limits, key=lambda name: limits[name])
    return Margin(value=limits[basis], basis=basis)
