"""The devkit simulates and scores the same files as we do under our protocol.

`devkit_simulation.npz` holds its results on built-in scenes. To record it again, set OLCL_TEST_NUPLAN_PYTHON
to the devkit's Python, and run `python -m tests.nuplan_protocol.test_against_devkit`.
"""

import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from olcl_gym.scenarios import open_scenarios
from tests.nuplan_protocol.ours import SCORES, ego_gaps, simulate, vehicle_paths
from tests.scenarios.nuplan.write import write_dataset
from tests.scenarios.nuplan.write_map import City

HERE = Path(__file__).parent
RECORDED = HERE / "devkit_simulation.npz"
PYTHON = os.environ.get("OLCL_TEST_NUPLAN_PYTHON")
BUILT_IN = [1, 2, 3, 4, 5, 7, 9, 12, 14, 19]  # items of the suite
# By planner and mode, the places in that list of the scenes that are simulated.
RUNS = {
    ("log_future", "nonreactive"): range(10),
    ("simple", "nonreactive"): range(10),
    ("log_future", "reactive"): [2, 3, 5, 6, 7, 9],
    ("idm", "nonreactive"): [2, 3, 6, 7, 9],
}


def written(folder, scenarios):
    """The scenarios as we read them back from nuPlan's files."""
    add = City.add

    def add_densely(city, layer, geometry, **columns):
        # The devkit's IDM drops the last point of each path, which matters where points are far apart.
        return add(
            city, layer, geometry.segmentize(0.5) if layer == "baseline_paths" else geometry, **columns
        )

    with mock.patch.object(City, "add", add_densely):
        logs = write_dataset(folder, scenarios)
    databases = folder / "nuplan-v1.1" / "splits" / "mini"
    return [open_scenarios(f"nuplan@{log.id}:{databases / log.name}.db")[0] for log in logs]


def built_in(folder):
    suite = open_scenarios("builtin")
    return written(folder, [suite[item] for item in BUILT_IN])


def run_devkit(folder, out, scenes, runs):
    named = [":".join([*run, ",".join(scenes[place].id for place in places)]) for run, places in runs.items()]
    subprocess.run([PYTHON, HERE / "devkit_simulation.py", folder, out, *named], check=True)
    return np.load(out)


def check(scene, planner, mode, devkit):
    """Compare the scores and who is simulated. Returns the largest gap of the ego, and of each vehicle."""
    (scores, drive), run = simulate(scene, planner, mode), f"{scene.id}/{planner}/{mode}"
    theirs = dict(zip(SCORES, devkit[f"{run}/scores"], strict=True))
    assert dict(zip(SCORES, scores, strict=True)) == pytest.approx(theirs, abs=0.02), run
    gaps = []
    if mode == "reactive":
        others = devkit[f"{run}/others"][..., :2].swapaxes(0, 1)
        paths = vehicle_paths(drive, others.shape[1])
        theirs = {
            name: path
            for name, path in zip(devkit[f"{run}/tracks"], others, strict=True)
            if path[1, 0] < np.inf
        }
        gaps = [
            np.nanmax(np.hypot(*(paths[name] - path).T)) if name in paths else np.inf
            for name, path in theirs.items()
        ]
        gaps += [np.inf] * len(paths.keys() - theirs.keys())
    return ego_gaps(drive, devkit[f"{run}/ego"]).max(), gaps


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return built_in(tmp_path_factory.mktemp("nuplan"))


@pytest.mark.parametrize(("planner", "mode", "place"), [(*run, place) for run in RUNS for place in RUNS[run]])
def test_scores_and_paths_are_the_devkits(scenes, planner, mode, place):
    ego, vehicles = check(scenes[place], planner, mode, np.load(RECORDED))
    assert ego < (3.0 if planner == "idm" else 0.5)
    assert max(vehicles, default=0) < 1.5


@pytest.mark.skipif(not PYTHON, reason="set OLCL_TEST_NUPLAN_PYTHON to a Python with the nuPlan devkit")
@pytest.mark.timeout(1800)
def test_real_scenes_score_as_in_the_devkit(tmp_path, data):
    long = [scene for scene in open_scenarios(data / "womd" / "scenarionet_other") if scene.num_steps > 190]
    scenes = written(tmp_path, [*long, *open_scenarios(data / "av2")])
    assert len(scenes) >= 10
    runs = {(planner, "nonreactive"): range(len(scenes)) for planner in ("log_future", "simple")}
    runs["log_future", "reactive"] = runs["idm", "nonreactive"] = [1, 3]
    devkit = run_devkit(tmp_path, tmp_path / "devkit.npz", scenes, runs)
    vehicles = [gap for run in runs for place in runs[run] for gap in check(scenes[place], *run, devkit)[1]]
    assert np.median(vehicles) < 0.5


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run_devkit(Path(scratch), RECORDED, built_in(Path(scratch)), RUNS)
