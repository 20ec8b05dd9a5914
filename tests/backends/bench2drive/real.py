"""Bench2Drive's own evaluator on the stand-in world, with CARLA's real towns.

Set BENCH2DRIVE_ROOT to a checkout, BENCH2DRIVE_PYTHON to an interpreter with its requirements, and
CARLA_AGENTS to the `PythonAPI/carla/agents` folder of CARLA 0.9.15.
"""

import gzip
import os
import shutil

import pytest

from olcl_gym.backends.bench2drive.installation import Installation
from olcl_gym.backends.bench2drive.processes import GUEST, Guest
from olcl_gym.backends.bench2drive.server import Server
from tests.backends.bench2drive import town

VARIABLES = ("BENCH2DRIVE_ROOT", "BENCH2DRIVE_PYTHON", "CARLA_AGENTS")
needs_upstream = pytest.mark.skipif(
    not all(map(os.environ.get, VARIABLES)), reason=f"needs upstream code: set {', '.join(VARIABLES)}"
)


def install(folder, data):
    """Make `folder` a CARLA installation with the twelve towns, CARLA's `agents` and the stand-in."""
    files = data.glob("bench2drive/towns/*.xodr.gz")
    maps = {file.name.split(".")[0]: gzip.decompress(file.read_bytes()).decode() for file in files}
    if not maps:
        pytest.skip(f"no TownNN.xodr.gz in {data}/bench2drive/towns")
    town.install_carla(folder, maps)
    shutil.copytree(os.environ["CARLA_AGENTS"], folder / "PythonAPI/carla/agents", dirs_exist_ok=True)
    shutil.copy(town.DOUBLES / "sitecustomize.py", folder / "PythonAPI/carla")
    return folder


def first_ticks(carla_root, route_file, ids, scratch):
    """Yield what the bridge sends first on each of these routes, which must be in the file's order."""
    found = Installation.find(carla_root=carla_root)
    server = Server(carla_root, None, 0, scratch, 60)
    server.start()
    flags = {
        "port": server.port,
        "host": server.host,
        "traffic-manager-port": server.traffic_manager_port,
        "routes": route_file,
        "routes-subset": ",".join(ids),
        "agent": GUEST / "olcl_bridge.py",
        "checkpoint": scratch / "checkpoint.json",
        "debug-checkpoint": scratch / "live.txt",
    }
    evaluator = Guest(
        "The evaluator",
        found.python,
        [
            town.DOUBLES / "sweep_evaluator.py",
            *(str(word) for k, v in flags.items() for word in (f"--{k}", v)),
        ],
        log=scratch / "evaluator.log",
        cwd=found.root,
        paths=[*found.import_paths, GUEST],
        variables={
            "CARLA_ROOT": str(carla_root),
            "SCENARIO_RUNNER_ROOT": str(found.root / "scenario_runner"),
        },
        timeout=600,
    )
    try:
        for id in ids:
            tick = evaluator.ask({"sensors": [{"type": "sensor.speedometer", "id": "S"}], "track": "SENSORS"})
            assert tick, evaluator.output()[-3000:]
            yield id, tick
    finally:
        evaluator.stop()
        server.stop()
