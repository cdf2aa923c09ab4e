import pytest

from tests.tool_tasks import write_caller


@pytest.fixture(scope="session")
def caller(tmp_path_factory):
    return write_caller(tmp_path_factory.mktemp("caller"))
