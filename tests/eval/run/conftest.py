import pytest

from olcl_gym.metrics import METRICS
from olcl_gym.scenarios import pack_scenarios
from tests.eval.run.samples import roads


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Twelve scenes, in a folder whose name has a space and an accent."""
    path = tmp_path_factory.mktemp("données 1") / "roads.olcl"
    pack_scenarios(roads(12), path)
    return path


@pytest.fixture
def own_metrics():
    """Forget the metrics that a test declares."""
    before = set(METRICS)
    yield
    for name in METRICS.keys() - before:
        del METRICS[name]
