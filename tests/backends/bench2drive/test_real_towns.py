"""The real evaluator's routes, parked cars, lights and signs in CARLA's towns. See `real.py` for the set-up.

Set OLCL_ALL_ROUTES=1 to check all 220 routes instead of a few.
"""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import shapely
from shapely import affinity

from olcl_gym.agents.baselines import baseline
from olcl_gym.backends.bench2drive.installation import DEFAULT_ROUTES
from olcl_gym.bench2drive.routes import read_routes
from olcl_gym.conventions import PAST_GOAL, ObjectKind
from olcl_gym.scenarios.readers.carla.builder import SceneBuilder
from tests.backends.bench2drive import real
from tests.backends.bench2drive.driving import drive

pytestmark = real.needs_upstream

TOWNS = ["01", "02", "03", "04", "05", "06", "07", "10HD", "11", "12", "13", "15"]
# The first two step across four lanes at once. The others have cars parked at right angles to the x axis.
TELLING_ROUTES = {"Town06": ["26394", "26408"], "Town12": ["2606", "18305"]}
RED_LIGHT, STOP_SIGN = "28035", "27529"
EGO_HALF_WIDTH = 0.92


def check_route(route, tick):
    """Return the faults of the scenario that this first tick gives, against the route file's waypoints."""
    builder = SceneBuilder([tick["boxes"]], tick["road"], tick["route"][:, :3], 2000)
    frame, lights = builder.objects.frame(tick["boxes"]), builder.light_states(tick["boxes"])
    scenario = builder.scenario(route.id, "", [frame] * 12, [lights] * 12)
    line = shapely.LineString(scenario.route.points[:, :2])
    waypoints = shapely.points((route.waypoints * [1, -1, 1] - scenario.origin)[:, :2])
    faults = []
    # The evaluator's own plan stops up to 2 m short of the last waypoint.
    if line.interpolate(line.length - PAST_GOAL).distance(waypoints[-1]) > 3:
        faults.append("ends away from its goal")
    if line.distance(waypoints).max() > 7:  # lane changes cut corners
        faults.append("misses a waypoint")
    to_goal = shapely.LineString(line.interpolate(np.linspace(20, line.length - PAST_GOAL, 500)))
    meshes = {box["id"] for box in tick["boxes"] if box["type_id"] == "static.prop.mesh"}
    for car in frame[[builder.objects.ids[track] in meshes for track in frame["track"]]]:
        outline = shapely.box(-car["length"] / 2, -car["width"] / 2, car["length"] / 2, car["width"] / 2)
        outline = affinity.rotate(outline, car["heading"], use_radians=True)
        if affinity.translate(outline, car["x"], car["y"]).distance(to_goal) < EGO_HALF_WIDTH:
            faults.append("is blocked by a parked car")
        if car["kind"] != ObjectKind.VEHICLE:
            faults.append("has a parked car that is no vehicle")
    return sorted(set(faults))


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("town", [f"Town{number}" for number in TOWNS])
def test_routes_end_at_their_goals_and_no_parked_car_blocks_them(carla_root, town, tmp_path):
    file = Path(os.environ["BENCH2DRIVE_ROOT"], DEFAULT_ROUTES)
    routes = {route.id: route for route in read_routes(file) if route.town == town}
    ids = [id for id in routes if os.environ.get("OLCL_ALL_ROUTES") or id in TELLING_ROUTES.get(town, ())]
    if not ids:
        pytest.skip("set OLCL_ALL_ROUTES=1 to check every route")
    faults = {
        id: check_route(routes[id], tick) for id, tick in real.first_ticks(carla_root, file, ids, tmp_path)
    }
    assert faults == {id: [] for id in ids}


def heedless(env):
    """A policy that follows the route at 5 m/s, whatever the signals say."""

    def policy(_):
        episode = env.unwrapped.drive()
        ego, route = episode.ego[-1], episode.scene.route
        offsets = route["x"] - ego["x"] + 1j * (route["y"] - ego["y"])
        target = offsets[np.abs(offsets).argmin() + 5] * np.exp(-1j * ego["heading"])
        return [np.clip(5 - np.hypot(ego["vx"], ego["vy"]), -2, 2), 2 * target.imag / abs(target) ** 2]

    return policy


@pytest.mark.parametrize("obeys", [True, False], ids=["idm", "heedless"])
@pytest.mark.parametrize(
    ("route", "metric", "infraction"),
    [(RED_LIGHT, "red_light", "red_light"), (STOP_SIGN, "stop_sign", "stop_infraction")],
)
def test_signals_are_judged_as_the_evaluator_judges_them(carla_root, route, metric, infraction, obeys):
    idm = baseline("idm")
    settings = idm.env_settings if obeys else {}
    with gym.make("olcl/Bench2Drive-v0", carla_root=carla_root, metrics=[metric], **settings) as env:
        info = drive(env, idm.attach(env) if obeys else heedless(env), route)
        assert len(env.unwrapped.drive().scene.stops) and info["record"]["status"] == "Completed"
    assert bool(info["record"]["infractions"][infraction]) == bool(info["metrics"][metric]) == (not obeys)
