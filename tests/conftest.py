import pytest
from threadpoolctl import threadpool_limits

from rl_deep.engine.selection import choose_engine


@pytest.fixture(params=["compiled", "torch_only"])
def engine_name(request):
    """The two engines. `torch_only` runs kernels as tensor operations, on the CPU."""
    return request.param


@pytest.fixture
def engine(engine_name):
    return choose_engine(engine_name, "cpu")


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def single_thread_limit():
    with threadpool_limits(1):
        yield
