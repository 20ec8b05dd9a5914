"""Play a staged situation, and keep the log if it is fit to be one."""

from collections.abc import Sequence

import numpy as np

from olcl_gym.conventions import DT, Array, ObjectKind
from olcl_gym.scenarios.build import Track, make_scenario
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.suite.actors import Actor
from olcl_gym.scenarios.suite.motion import ACTOR, HOLD, NOBODY, NODE, POSE, simulate
from olcl_gym.scenarios.suite.paths import as_xy
from olcl_gym.scenarios.suite.safety import is_gentle, is_safe
from olcl_gym.scenarios.suite.stage import NUM_STEPS, Stage

LOOK_AHEAD = 6.0  # s of path that a driver still has before it at the log's end
# Metres that drivers want between their side and each kind of object, or else they brake for it.
CLEARANCES = {
    ObjectKind.VEHICLE: 0.25,
    ObjectKind.PEDESTRIAN: 1.0,
    ObjectKind.CYCLIST: 0.4,
    ObjectKind.OTHER: 0.15,
}


def play(stage: Stage, id: str, tags: Sequence[str], emergency: bool) -> Scenario | None:
    """The scenario, or None if the drive is unsafe, is harsh without an `emergency`, or misses its goal."""
    actors = stage.actors
    if not all(actor.path.stations[0] <= actor.station < actor.path.stations[-1] for actor in actors):
        return None
    nodes, records = _pack(actors)
    poses = np.zeros((NUM_STEPS, len(actors)), POSE)
    held = simulate(nodes, records, _pack_holds(actors), np.zeros((len(actors),) * 2, np.int64), poses)
    if not held or poses["station"][-1, 0] < stage.goal:
        return None
    if not (emergency or is_gentle(poses[:, 0])) or not is_safe(poses, records, stage.atlas.kerbs):
        return None
    points, tangents = poses["point"].T, poses["tangent"].T
    motions = zip(as_xy(points), np.angle(tangents), as_xy(tangents * poses["speed"].T), strict=True)
    ego, *others = (
        Track(*motion, size=actor.body[1:], kind=actor.body.kind)
        for actor, motion in zip(actors, motions, strict=True)
    )
    atlas = stage.atlas
    return make_scenario(id, ego, others, atlas.features, atlas.lights, as_xy(stage.route.points), tags)


def _pack(actors: list[Actor]) -> tuple[Array, Array]:
    """Everyone's paths end to end, and a record for each actor."""
    rows, paths, first = [], [], 0
    for actor in actors:
        fastest = max(actor.speed, actor.desired, actor.change.speed)
        points, stations = actor.path.points, actor.path.stations
        start = int(stations.searchsorted(actor.station, "right")) - 1
        furthest = actor.station + fastest * (NUM_STEPS * DT + LOOK_AHEAD)
        end = min(int(stations.searchsorted(furthest)) + 2, len(stations))
        paths.append((points[start:end], actor.path.tangents[start:end], stations[start:end]))
        share = (actor.station - stations[start]) / (stations[start + 1] - stations[start])
        follows = actors.index(actor.follows) if actor.follows else NOBODY
        rows.append(
            (
                *(first, first + end - start - 1, first, follows),
                *(share * abs(points[start + 1] - points[start]), actor.speed, actor.desired),
                *(actor.body.length, actor.body.width, CLEARANCES[actor.body.kind]),
                *actor.style,
                *actor.change,
            )
        )
        first += end - start
    nodes = np.empty(first, NODE)
    nodes["point"], nodes["tangent"], nodes["station"] = map(np.concatenate, zip(*paths, strict=True))
    return nodes, np.array(rows, ACTOR)


def _pack_holds(actors: list[Actor]) -> Array:
    rows = [
        (index, actors.index(hold.other) if hold.other else NOBODY, hold.clear, *hold[:4])
        for index, actor in enumerate(actors)
        for hold in actor.holds
    ]
    return np.array(rows, HOLD)
