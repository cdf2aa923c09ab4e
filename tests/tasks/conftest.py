import pytest

from grpo_jax.tasks.grading import Grader


@pytest.fixture(scope="session")
def grader():
    with Grader(workers=1, timeout=30) as shared:
        yield shared


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file
