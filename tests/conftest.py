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
