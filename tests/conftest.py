import pytest
import torch as th


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """The networks here are tiny, and threads that wait for a busy core make them many times slower."""
    th.set_num_threads(1)
