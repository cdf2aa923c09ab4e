import pytest


@pytest.fixture
def rows():
    """A task with no answers. Ten train problems and four test ones, as in `small_run`."""
    return [{"prompt": f"Say {n}.", "nums": [n, n + 1]} for n in range(14)]


@pytest.fixture
def quick():
    """The shapes of `small_run`, so that the same programs serve."""
    return {
        "train.steps": 2,
        "train.prompts_per_step": 4,
        "train.learning_rate": 1e-2,
        "algo.group_size": 4,
        "sampling.max_new_tokens": 4,
        "hardware.devices": 1,
        "hardware.dtype": "float32",
    }
