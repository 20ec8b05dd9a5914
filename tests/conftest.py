import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of real data, which licences keep out of the repository."""
    folder = Path(os.environ.get("OLCL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real data at {folder}; set OLCL_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def real_set(data):
    """120 WOMD scenes, read once."""
    from olcl_gym.scenarios import open_scenarios

    return list(open_scenarios(data / "womd" / "scenarionet"))


@pytest.fixture(scope="session")
def scenes():
    """A few built-in scenes, generated once."""
    from olcl_gym.scenarios import open_scenarios

    return list(open_scenarios("builtin:train:6"))


@pytest.fixture
def own_metrics():
    """Forget the metrics that a test declares."""
    from olcl_gym.metrics import METRICS, custom, registry

    tables = METRICS, registry.COMPUTED_BY, custom.CUSTOM_STEPWISE
    before = [dict(table) for table in tables]
    yield
    for table, kept in zip(tables, before, strict=True):
        table.clear()
        table.update(kept)
