"""A `Scenario` from CARLA's boxes, map and route, for a live drive or a clip."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

import numpy as np

from olcl_gym.bench2drive.abilities import abilities_of
from olcl_gym.conventions import PAST_GOAL, Array, LightState, ObjectKind
from olcl_gym.kernels.polylines import arc_lengths, in_frame
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.assemble import assemble
from olcl_gym.scenarios.readers.carla import version_1
from olcl_gym.scenarios.readers.carla.boxes import (
    LIGHT_STATES,
    Box,
    Follower,
    is_signal,
    is_speed_sign,
    right_handed,
    stack_frames,
)
from olcl_gym.scenarios.readers.carla.road import Lane, Survey, read_lanes, road_map, stop_lines
from olcl_gym.scenarios.readers.carla.speed_limits import with_speed_limits
from olcl_gym.scenarios.scenario import Lights, Scenario, Tracks

BEHIND = 20.0  # m of route before the start
ALONG_LANES = 80.0  # m past the goal that follow lanes, within the surveyed map
SHORTEST_STEP, LONGEST_STEP = 0.3, 2.9  # m between the points of a route that follows its lane
LONGEST_LANE_CHANGE = 25.0  # m


def tags_of(scenario_type: str) -> list[str]:
    """The tags by which reports pair clips with routes, which are never the same drives."""
    return [f"type:{scenario_type}", *abilities_of(scenario_type)] if scenario_type else []


class SceneBuilder:
    """Holds what stays the same during a drive, and converts what changes."""

    def __init__(
        self, known: Sequence[Sequence[Box]], survey: Survey, route: Array, most_tracks: int
    ) -> None:
        """Start from the boxes of the steps that are known so far, and (N, 3) CARLA route points."""
        self.objects = Follower(known[0], most_tracks)
        origin = self.objects.origin
        self._lanes = read_lanes(survey, origin)
        self._route = right_handed(route) - origin
        if not version_1.in_use():
            speed_signs = {box["id"]: box for step in known for box in step if is_speed_sign(box)}
            self._lanes = with_speed_limits(self._lanes, speed_signs.values(), self._route, origin)
        # A clip marks a signal as the ego's only while the ego is near it.
        boxes = sorted(filter(is_signal, (box for step in known for box in step)), key=_affects_ego)
        signals = {box["id"]: box for box in boxes}.values()
        lines = [line for signal in signals for line in stop_lines(self._lanes, signal, origin)]
        self._lights = [line for line in lines if line.signal["class"] == "traffic_light"]
        signs = [line for line in lines if line.signal["class"] != "traffic_light"]
        crosswalks = [right_handed(outline) - origin for outline in survey["crosswalks"]]
        self._road_map = road_map(self._lanes, crosswalks, signs)

    def light_states(self, boxes: Iterable[Box]) -> Array:
        """(L,) what each of the scenario's lights shows."""
        codes = {box["id"]: box["state"] for box in boxes if box["class"] == "traffic_light"}
        states = [
            LIGHT_STATES.get(codes.get(line.signal["id"], -1), LightState.UNKNOWN) for line in self._lights
        ]
        return np.array(states, np.uint8)

    def scenario(
        self, id: str, scenario_type: str, frames: Sequence[Array], lights: Sequence[Array]
    ) -> Scenario:
        """The scenario with these `objects.frame`s and `light_states`, one of each for every step."""
        ids = self.objects.ids
        limits.check_log_size(len(ids), len(frames))
        start = frames[0][0]
        scenario = assemble(
            id,
            stack_frames(frames, ids),
            self._road_map,
            Lights(
                np.array([line.lane for line in self._lights], np.int64),
                np.reshape([line.point for line in self._lights], (-1, 3)),
                np.array(lights),
            ),
            route=_whole_route(self._route, np.array([start["cos"], start["sin"], 0.0]), self._lanes),
            tags=tags_of(scenario_type),
            origin=np.zeros(3),
        )
        return dataclasses.replace(scenario, origin=self.objects.origin)


def with_room(scenario: Scenario, tracks: int, steps: int) -> Scenario:
    """The scenario, padded to hold a live simulator's objects and steps. Tracks are named by number."""

    def grown(log: Array) -> Array:
        array = np.zeros((tracks, steps, *log.shape[2:]), log.dtype)
        array[: len(log), : scenario.num_steps] = log
        return array

    old = scenario.tracks
    new = Tracks(
        ids=tuple(map(str, range(tracks))),
        kinds=np.pad(old.kinds, (0, tracks - len(old.ids)), constant_values=ObjectKind.OTHER),
        **{name: grown(getattr(old, name)) for name in ("position", "heading", "velocity", "size", "valid")},
        scored=np.arange(tracks) == 0,
    )
    states = np.pad(scenario.lights.states, ((0, steps - scenario.num_steps), (0, 0)))
    return dataclasses.replace(
        scenario, tracks=new, lights=dataclasses.replace(scenario.lights, states=states)
    )


def _affects_ego(box: Box) -> bool:
    return bool(box.get("affects_ego"))


def _whole_route(route: Array, heading: Array, lanes: Sequence[Lane]) -> Array:
    """The route from behind its start to well past its goal."""
    advancing = version_1.advancing if version_1.in_use() else _advancing
    points = advancing([route[0] - BEHIND * heading, *route])
    goal = len(points) - 1
    points = advancing([*points, *_lanes_onward(points[-1], _direction(points), lanes)])
    rest = PAST_GOAL - arc_lengths(np.array(points[goal:]))[-1]
    return np.array([*points, points[-1] + rest * _direction(points)])


def _direction(points: Sequence[Array]) -> Array:
    step = (points[-1] - points[-2]) * [1, 1, 0]
    return step / np.linalg.norm(step)


def _advancing(points: Sequence[Array]) -> list[Array]:
    """The points of a planned route that a car can drive in order.

    The evaluator joins its route from short pieces, which repeat and overlap, and its planner can step
    straight across several lanes. The next point kept is the first that lies within 45° of the lane's
    direction, so such steps become one diagonal.
    """
    kept, rest = list(points[:2]), np.array(points[2:]).reshape(-1, 3)
    direction = _direction(kept)
    while len(rest):
        ahead, aside = in_frame(rest - kept[-1], direction)
        distances = np.hypot(ahead, aside)
        in_reach = np.logical_and.accumulate(distances < LONGEST_LANE_CHANGE)
        in_cone = np.flatnonzero(in_reach & (ahead > SHORTEST_STEP) & (np.abs(aside) <= ahead))
        # With no such point, the route is sparse or turns sharply, and goes on to its next distinct point.
        onward = in_cone if len(in_cone) else np.flatnonzero(distances > LONGEST_STEP)
        if not len(onward):
            break
        kept.append(rest[onward[0]])
        rest = rest[onward[0] + 1 :]
        goes_on_densely = len(rest) > 0 and math.dist(rest[0], kept[-1]) < LONGEST_STEP
        changed_lane = len(in_cone) > 0 and distances[onward[0]] > LONGEST_STEP and goes_on_densely
        if not changed_lane:
            direction = _direction(kept)
    return kept


def _lanes_onward(end: Array, direction: Array, lanes: Sequence[Lane]) -> list[Array]:
    """The centre of the lane that the route ends on, and of its straightest successors."""
    distance, lane, index = math.inf, None, 0
    for candidate in lanes:
        distances = np.linalg.norm(candidate.points - end, axis=1)
        distances[candidate.forward @ direction[:2] < 0.7] = np.inf
        if distances.min() < min(distance, 2.0):
            distance, lane, index = distances.min(), candidate, int(distances.argmin())
    onward: list[Array] = []
    while lane and len(onward) < ALONG_LANES:  # lanes have a point every metre
        onward += list(lane.points[index:])
        ahead = lane.forward[-1]
        successors = (lanes[successor] for successor in lane.successors)
        lane, index = max(successors, key=lambda after: after.forward[-1] @ ahead, default=None), 0
    return onward[: int(ALONG_LANES)]
