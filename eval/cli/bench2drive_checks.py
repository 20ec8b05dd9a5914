"""What `olcl doctor` checks for Bench2Drive. Nothing here starts CARLA or a route."""

import functools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from olcl_gym.agents.leaderboard import load_agent
from olcl_gym.backends.bench2drive import installation
from olcl_gym.backends.bench2drive.processes import Guest
from olcl_gym.backends.bench2drive.server import reserve_ports
from olcl_gym.bench2drive.maps import map_files
from olcl_gym.bench2drive.routes import read_routes
from olcl_gym.errors import OlclError, SettingsError

# What was checked, whether it is in order, and what was found or how to fix it.
CheckResult = tuple[str, bool, str]

CARLA_VERSION = "0.9.15"
_MODULES = {
    "agents.navigation.global_route_planner": (
        "CARLA's agents package",
        "It comes with the server in PythonAPI/carla, not with the wheel. It needs networkx and shapely, and "
        "another package named agents can hide it.",
    ),
    "leaderboard.leaderboard_evaluator": (
        "Evaluator's imports",
        "Install the requirements.txt of Bench2Drive's leaderboard and scenario_runner into that Python.",
    ),
}


def checks(policies: Iterable[str] = ()) -> Iterator[CheckResult]:
    """Check the installation that the environment variables name, and agents such as `uniad:CHECKPOINT`."""
    basics = [
        _finding("Bench2Drive's fork of the Leaderboard", installation.find_checkout),
        _finding("CARLA", installation.find_carla),
        _finding("Evaluator's Python", installation.find_python),
    ]
    yield from basics
    if all(ok for _, ok, _ in basics):
        found = installation.Installation.find()
        yield _finding("CARLA server", functools.partial(_server, found.carla_root))
        yield _finding("Maps", functools.partial(_maps, found))
        yield from _interpreter(found)
        yield _finding("Ports", _ports)
    for spec in policies:
        yield _finding(f"Agent {spec}", functools.partial(_agent, spec))


def _finding(name: str, check: Callable[[], object]) -> CheckResult:
    try:
        return name, True, str(check())
    except OlclError as error:
        return name, False, str(error)


def _server(carla_root: Path) -> str:
    if not os.access(carla_root / "CarlaUE4.sh", os.X_OK):
        raise SettingsError(
            f"{carla_root} has no executable CarlaUE4.sh, so only a running server can be used."
        )
    # The server comes with clients of its own version.
    versions = {file.name.split("-")[1] for file in carla_root.glob("PythonAPI/carla/dist/carla-*")}
    if versions != {CARLA_VERSION}:
        raise SettingsError(
            f"Its version is {', '.join(versions) or 'unknown'}. Install CARLA {CARLA_VERSION}."
        )
    return CARLA_VERSION


def _maps(found: installation.Installation) -> str:
    towns = {route.town for route in read_routes(found.root / installation.DEFAULT_ROUTES)}
    if missing := sorted(towns - map_files(found.carla_root).keys()):
        raise SettingsError(
            f"{', '.join(missing)} missing. Put AdditionalMaps_{CARLA_VERSION}.tar.gz into "
            f"{found.carla_root / 'Import'}, and run ImportAssets.sh."
        )
    return f"all {len(towns)} towns"


def _interpreter(found: installation.Installation) -> Iterator[CheckResult]:
    try:
        report = _probe(found)
    except OlclError as error:
        yield "Evaluator's imports", False, f"{error}\nUse Python 3.8, with NumPy."
        return
    version = ".".join(map(str, report["python"]))
    fix = f"{version}. Bench2Drive's route parser fails on 3.9 and later: use 3.8."
    yield "Python version", version == "3.8", version if version == "3.8" else fix
    client, pip = report["carla"] or "not installed", f"{found.python} -m pip install"
    fix = f"{client}. Run `{pip} pip==25.0.1`, and then `{pip} carla=={CARLA_VERSION}`."
    yield "CARLA client", client == CARLA_VERSION, client if client == CARLA_VERSION else fix
    for module, (name, fix) in _MODULES.items():
        fault = report["errors"][module]
        yield name, not fault, f"{fault}. {fix}" if fault else module


def _probe(found: installation.Installation) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        place: dict = {"log": Path(scratch, "log"), "cwd": found.root, "paths": found.import_paths}
        probe = Guest(found.python, found.python, ["olcl_probe.py"], variables={}, timeout=120, **place)
        try:
            report = probe.ask({"modules": list(_MODULES)})
            if report is None:
                raise probe.failure("failed")
        finally:
            probe.stop()
    return report


def _ports() -> str:
    with reserve_ports() as reservation:
        return f"free from {reservation.getsockname()[1] + 1}"


def _agent(spec: str) -> str:
    """Start the agent and load its checkpoint, since nothing less shows that it works."""
    with load_agent(spec) as agent:
        return f"loads, and has {len(agent.sensors)} sensors"
