"""The nuPlan devkit and NAVSIM read the same files as we do, and must find the same things to 1 cm.

`judged.json.gz` holds what they read from built-in scenes. To record it again, set OLCL_TEST_NUPLAN_PYTHON
to a Python that can import both, and run `python -m tests.scenarios.nuplan.test_against_devkit`.
"""

import gzip
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import shapely

from olcl_gym.scenarios import LightState, ObjectKind, StaticKind, choose, open_scenarios
from olcl_gym.scenarios.readers.nuplan.city import load_city
from olcl_gym.scenarios.readers.nuplan.roadblocks import repaired_route
from tests.scenarios.nuplan.conftest import BUILT_IN
from tests.scenarios.nuplan.write import CITIES, NAVSIM_FRAMES, roughen, write_dataset

RECORDED = Path(__file__).with_name("judged.json.gz")
PYTHON = os.environ.get("OLCL_TEST_NUPLAN_PYTHON")
CM = 0.01
KINDS = {
    "vehicle": (ObjectKind.VEHICLE, StaticKind.NONE),
    "pedestrian": (ObjectKind.PEDESTRIAN, StaticKind.NONE),
    "bicycle": (ObjectKind.CYCLIST, StaticKind.NONE),
    "traffic_cone": (ObjectKind.OTHER, StaticKind.CONE),
    "barrier": (ObjectKind.OTHER, StaticKind.BARRIER),
    "czone_sign": (ObjectKind.OTHER, StaticKind.SIGN),
    "generic_object": (ObjectKind.OTHER, StaticKind.GENERIC),
}
COLOURS = {LightState.STOP: "RED", LightState.CAUTION: "YELLOW", LightState.GO: "GREEN"}


def judge(folder):
    """What the devkit and NAVSIM read. They get no settings that could make them look beyond the folder."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUPLAN_")}
    command = [PYTHON, Path(__file__).with_name("judge.py"), folder, folder / "judged.json"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "judged.json").read_text())


def write_built_in(folder):
    suite = open_scenarios("builtin:test:24")
    return write_dataset(folder, [suite[index] for index in (*BUILT_IN, 4, 23)], change=roughen)


def placed(scene, points):
    return points[..., :2] + scene.origin[:2]


def state(scene, track, step):
    tracks = scene.tracks
    heading = tracks.heading[track, step]
    return np.array([*placed(scene, tracks.position[track, step]), heading, *tracks.size[track, step]])


def state_error(ours, theirs):
    difference = ours - theirs
    difference[2] = 5 * np.sin(difference[2] / 2)  # how far a car's corner moves
    return np.abs(difference).max()


def ego_error(scene, read):
    assert scene.num_steps == max(map(int, read["ego"])) + 1
    errors = []
    for step, (*pose, speed, acceleration) in ((int(step), row) for step, row in read["ego"].items()):
        ours = scene.tracks.velocity[0, step] @ [np.cos(pose[2]), np.sin(pose[2])]
        errors += [state_error(state(scene, 0, step), pose), abs(ours - speed)]
        errors.append(abs(scene.tracks.ego_acceleration[step] - acceleration))
    return max(errors)


def beyond_comparing(log, step):
    """The objects that NAVSIM's scorer treats differently, since it looks at the nine frames of 4 s alone.

    It keeps an object that it sees once for the whole time, and cannot bridge a gap that ends later.
    """
    seen = ~np.isnan(log.boxes[:, NAVSIM_FRAMES[1] :: 10, 0])
    is_bridged_later = ~seen[:, -((15 - step) // 5) : 9].any(axis=1) & seen[:, 9:11].any(axis=1)
    return {
        log.track_token(int(n)).hex()
        for n in np.flatnonzero((seen[:, :9].sum(axis=1) == 1) | is_bridged_later)
    }


def box_error(scene, read, navsim_log):
    tracks, errors = scene.tracks, [0]
    for step, boxes in ((int(step), boxes) for step, boxes in read["boxes"].items()):
        ours = {tracks.ids[track]: track for track in np.flatnonzero(tracks.valid[:, step])[1:]}
        for name in beyond_comparing(navsim_log, step) if navsim_log else ():
            ours.pop(name, None)
            boxes.pop(name, None)
        assert ours.keys() == boxes.keys()
        for name, (category, *pose, vx, vy) in boxes.items():
            track = ours[name]
            assert (tracks.kinds[track], tracks.static_kinds[track]) == KINDS[category]
            errors += [
                state_error(state(scene, track, step), pose),
                *np.abs(tracks.velocity[track, step] - [vx, vy]),
            ]
    return max(errors)


def check_lights(scene, read):
    for step, lights in read["lights"].items():
        states = zip(scene.lights.lane_ids, scene.lights.states[int(step)], strict=True)
        on_map = {lane: colour for lane, colour in lights.items() if int(lane) in scene.road_map.ids}
        assert {str(lane): COLOURS[shown] for lane, shown in states if shown} == on_map


def lane_error(scene, read):
    roads, errors = scene.road_map, []
    feature_of = {str(name): feature for feature, name in enumerate(roads.ids)}

    def linked(pairs, feature):
        return sorted(str(roads.ids[other]) for other in pairs[pairs[:, 0] == feature, 1])

    for name, lane in read["lanes"].items():
        feature = feature_of[name]
        lines = {
            "centre": roads.polyline(feature),
            "left": roads.left_borders[feature],
            "right": roads.right_borders[feature],
        }
        for key, line in lines.items():
            errors.append(
                shapely.LineString(placed(scene, line)).hausdorff_distance(shapely.LineString(lane[key]))
            )
        errors.append(np.abs(placed(scene, lines["centre"][0]) - lane["centre"][0]).max())
        assert roads.speed_limits[feature] == pytest.approx(lane["speed_limit"] or np.nan, nan_ok=True)
        assert linked(roads.successors, feature) == sorted(set(lane["following"]) & feature_of.keys())
        assert roads.in_junction[feature] == (lane["beside"] is None)
        for pairs, other in zip(
            (roads.left_neighbours, roads.right_neighbours), lane["beside"] or (), strict=False
        ):
            assert linked(pairs, feature) == [other] * (other is not None)
    return max(errors)


def check_drivable(scene, read):
    """Points may differ only on the outline, or in a crack between two polygons."""
    rings = [shapely.LinearRing(placed(scene, ring)) for ring in scene.road_map.drivable_areas]
    probes = np.array(read["drivable"])
    points = shapely.points(probes[:, :2])
    inside = sum((1 if ring.is_ccw else -1) * shapely.Polygon(ring).contains(points) for ring in rings) > 0
    differing = points[inside != probes[:, 2]]
    assert probes[:, 2].any()
    assert (shapely.distance(differing, shapely.MultiLineString(rings)) > CM).sum() <= 1


def route_error(scene, read, navsim):
    """How far our route is from PDM's line, from the ego to where either ends. None if it is not PDM's."""
    if scene.route.source != "supplied":
        return None
    ours, theirs = (
        shapely.LineString(placed(scene, scene.route.points)),
        shapely.LineString(read["route"]["centre"]),
    )
    ego = shapely.Point(placed(scene, scene.tracks.position[0, scene.start_step]))
    # In nuPlan's scenes, ours changes lanes before a dead end.
    ahead = min(
        theirs.length - theirs.project(ego) - (0 if navsim else 50), ours.length - ours.project(ego) - 1
    )
    along = theirs.project(ego) + np.arange(0, max(ahead, 0), 0.5)
    return shapely.distance(shapely.line_interpolate_point(theirs, along), ours).max(initial=0)


def compare(folder, logs, judged):
    """Check every scene, and return the largest errors in metres."""
    errors = {"ego": [], "boxes": [], "lanes": [], "route": []}
    for kind, place in (("nuplan", "nuplan-v1.1"), ("navsim", "navsim_logs")):
        source = choose(folder / place, ids_file=folder / f"{kind}.yaml")
        for log in logs:
            token = log.id if kind == "nuplan" else log.frame_token(NAVSIM_FRAMES[1]).hex()
            scene, read = source[source.find(token)], judged[kind][token]
            errors["ego"].append(ego_error(scene, read))
            errors["boxes"].append(box_error(scene, read, log if kind == "navsim" else None))
            errors["route"].append(route_error(scene, read, kind == "navsim"))
            check_lights(scene, read)
            check_drivable(scene, read)
            if kind == "nuplan":
                assert read["type"] in scene.tags
                errors["lanes"].append(lane_error(scene, read))
    for log in logs:
        read, city = (
            judged["nuplan"][log.id],
            load_city(str(folder / "maps" / log.city / CITIES[log.city][0] / "map.gpkg")),
        )
        x, y, heading = read["ego"]["20"][:3]
        axle = np.array([x - 1.461 * np.cos(heading), y - 1.461 * np.sin(heading), heading])
        blocks = repaired_route(city, list(map(int, read["route"]["logged"])), axle)
        assert list(map(str, city.block_ids[blocks])) == read["route"]["repaired"]
    routes = [error for error in errors["route"] if error is not None]
    assert len(routes) >= 0.85 * len(errors["route"])
    return {name: max(values) for name, values in (errors | {"route": routes}).items()}


def test_built_in_scenes_are_read_as_the_devkit_and_navsim_read_them(tmp_path):
    judged = json.loads(gzip.decompress(RECORDED.read_bytes()))
    assert max(compare(tmp_path, write_built_in(tmp_path), judged).values()) < CM
    routes = [read["route"] for read in judged["nuplan"].values()]
    assert sum(route["logged"] != route["repaired"] for route in routes) >= 3
    assert any(lights for read in judged["nuplan"].values() for lights in read["lights"].values())


@pytest.mark.skipif(
    not PYTHON, reason="set OLCL_TEST_NUPLAN_PYTHON to a Python with the nuPlan devkit and NAVSIM"
)
@pytest.mark.timeout(900)
def test_real_scenes_are_read_as_the_devkit_and_navsim_read_them(tmp_path, data):
    long = [scene for scene in open_scenarios(data / "womd" / "scenarionet_other") if scene.num_steps > 190]
    scenes = [*long, *open_scenarios(data / "av2"), *open_scenarios(data / "womd" / "scenarionet")[:6]]
    logs = write_dataset(tmp_path, scenes, change=roughen)
    errors = compare(tmp_path, logs, judge(tmp_path))
    print(errors)
    assert max(errors.values()) < CM


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_built_in(Path(scratch))
        RECORDED.write_bytes(
            gzip.compress(json.dumps(judge(Path(scratch)), separators=(",", ":")).encode(), mtime=0)
        )
