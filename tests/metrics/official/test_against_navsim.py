"""NAVSIM's whole pipeline, its reference planner included, on built-in scenes that are written as its logs.

The stored outputs are those of navsim_judge.py, with a stride of 3, on the data set of `folder`.
"""

import gzip
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from olcl_gym.metrics.official import score_plans
from olcl_gym.metrics.official.navsim import planner_progress
from olcl_gym.scenarios import choose, open_scenarios
from olcl_gym.sim.prepare import prepare
from tests.scenarios.nuplan.conftest import own_cache_and_maps  # noqa: F401
from tests.scenarios.nuplan.write import write_dataset

HERE = Path(__file__).parent
BUILT_IN = (0, 1, 2, 3, 4, 5, 7, 9, 12, 14, 19, 23)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, suite = tmp_path_factory.mktemp("navsim"), open_scenarios("builtin:test:24")
    write_dataset(folder, [suite[index] for index in BUILT_IN])
    return folder


def stored(version):
    return json.loads(gzip.decompress((HERE / f"navsim_v{version}_on_written_logs.json.gz").read_bytes()))


@pytest.mark.parametrize(("version", "score"), [(1, "pdms"), (2, "epdms")])
def test_scores_agree(folder, version, score):
    source, ours, theirs = choose(folder / "navsim_logs", ids_file=folder / "navsim.yaml"), [], []
    for token, cases in stored(version).items():
        scene = prepare(source[source.find(token)])
        plans = [case.pop("plan") for case in cases]
        values = score_plans(scene, plans, plan_dt=0.5, rear_axle=True, human_filter=False).values
        values["planner"] = np.full(
            len(plans), planner_progress(scene, np.array([scene.start]))[0, version - 1]
        )
        ours.append(np.column_stack([values[name] for name in cases[0]]))
        theirs += [list(case.values()) for case in cases]
    for name, own, official in zip(cases[0], np.vstack(ours).T, np.transpose(theirs), strict=True):
        if name == "planner":
            assert own == pytest.approx(official, abs=0.05)
        else:
            assert official.min() < 1 == official.max(), name
            slack, share = (1e-3, 0.97) if name == score else (5e-3, 0.99)
            assert np.mean(np.abs(own - official) <= slack) >= share, name


@pytest.mark.parametrize(("version", "variable"), [(1, "OLCL_TEST_NAVSIM_V1"), (2, "OLCL_TEST_NAVSIM")])
def test_navsim_gives_what_is_stored(folder, tmp_path, version, variable):
    python, navsim = os.environ.get("OLCL_TEST_NUPLAN_PYTHON"), os.environ.get(variable)
    if not (python and navsim):
        pytest.skip(
            f"set OLCL_TEST_NUPLAN_PYTHON to the devkit's Python, and {variable} to NAVSIM v{version}"
        )
    command = [python, HERE / "navsim_judge.py", folder, tmp_path / "judged.json", "24"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": navsim})
    judged, kept = json.loads((tmp_path / "judged.json").read_text()), stored(version)
    assert len(judged) == 3 and judged == {token: kept[token] for token in judged}
