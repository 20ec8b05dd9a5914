from types import SimpleNamespace

import pytest

from olcl_gym.scenarios import open_scenarios
from tests.scenarios.nuplan.write import write_dataset

# An on-ramp, road works, a left turn at lights, and an all-way stop.
BUILT_IN = (0, 1, 3, 9)


@pytest.fixture(autouse=True)
def own_cache_and_maps(monkeypatch, tmp_path):
    monkeypatch.delenv("NUPLAN_MAPS_ROOT", raising=False)
    folders = SimpleNamespace(user_cache_path=lambda name: tmp_path / ".cache")
    monkeypatch.setattr("olcl_gym.scenarios.index_cache.platformdirs", folders)


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """A data set of built-in scenes: its folder, and its logs as the writer has them."""
    folder, suite = tmp_path_factory.mktemp("nuplan"), open_scenarios("builtin:test:24")
    return folder, write_dataset(folder, [suite[index] for index in BUILT_IN])
