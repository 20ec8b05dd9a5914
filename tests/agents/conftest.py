import pytest

from olcl_gym.metrics import METRICS, custom, registry
from olcl_gym.scenarios import open_scenarios


@pytest.fixture(scope="session")
def scenes():
    """A few built-in scenes, generated once."""
    return list(open_scenarios("builtin:train:6"))


@pytest.fixture(autouse=True)
def one_torch_thread():
    """Tests run side by side, and these networks are too small for more."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def own_metrics():
    """Forget the metrics that a test declares."""
    tables = METRICS, registry.COMPUTED_BY, custom.CUSTOM_STEPWISE
    before = [dict(table) for table in tables]
    yield
    for table, kept in zip(tables, before, strict=True):
        table.clear()
        table.update(kept)
