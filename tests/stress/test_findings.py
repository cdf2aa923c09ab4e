"""A quick version of each world of scripts/calibrate_findings.py."""

import pytest
from scipy.stats import binom

from scripts import calibrate_findings as simulation

TRIALS = 40


@pytest.mark.parametrize("world", simulation.WORLDS, ids=lambda world: world.name)
def test_each_world_gets_its_finding_as_often_as_it_should(world):
    found, plain = simulation.finding_rates(world, simulation.SEED_SDS[0], TRIALS)
    assert binom.ppf(0.05, TRIALS, world.least) <= round(found * TRIALS) <= binom.ppf(0.95, TRIALS, world.most)
    if not world.least:
        assert plain > found, "This world misleads nobody, so it tests nothing."
