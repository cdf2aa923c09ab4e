import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("GRPO_JAX_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("GRPO_JAX_TEST_DATA does not name a folder with copies of the benchmarks")
    return Path(folder)
