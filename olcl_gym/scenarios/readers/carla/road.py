"""From a survey of CARLA's map (`guest.olcl_map.survey`) to lanes, lines, road edges and stop lines."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from olcl_gym.conventions import Array, FeatureKind
from olcl_gym.scenarios.assemble import join_lines, stack_map
from olcl_gym.scenarios.readers.carla import version_1
from olcl_gym.scenarios.readers.carla.boxes import Box, right_handed
from olcl_gym.scenarios.scenario import RoadMap

Survey = dict[str, Any]

NO_MAP: Survey = {"version": 1, "lanes": [], "crosswalks": []}
PIXEL = 0.1  # m: road edges are traced on a picture of the paving
MOST_PIXELS = 8000  # along a side; routes of several kilometres get coarser edges
SMALLEST_ISLAND = 40.0  # m²: smaller gaps lie between the turning lanes of a junction, and are paved
FURTHEST_STOP_LINE = 40.0  # m from a signal's trigger to the junction that it guards

_LINES = {
    "Broken White": FeatureKind.LINE_BROKEN_WHITE,
    "Solid White": FeatureKind.LINE_SOLID_WHITE,
    "SolidSolid White": FeatureKind.LINE_DOUBLE_WHITE,
    "Broken Yellow": FeatureKind.LINE_BROKEN_YELLOW,
    "BrokenBroken Yellow": FeatureKind.LINE_DOUBLE_BROKEN_YELLOW,
    "Solid Yellow": FeatureKind.LINE_SOLID_YELLOW,
    "SolidSolid Yellow": FeatureKind.LINE_DOUBLE_YELLOW,
    "SolidBroken Yellow": FeatureKind.LINE_PASSING_YELLOW,
    "BrokenSolid Yellow": FeatureKind.LINE_PASSING_YELLOW,
}


@dataclass(frozen=True, eq=False)
class Lane:
    """A lane of n points. Its id is its place in the survey."""

    id: int
    points: Array  # (n, 3) m
    forward: Array  # (n, 2) unit vectors
    reach: Array  # (n, 3) m: half the lane's width, and the paving to the left and to the right
    marks: list[list[str]]  # (n - 1, 2) the line to the left and to the right of each stretch
    successors: list[int]
    in_junction: bool
    speed_limit: float  # m/s, NaN where unknown

    def offset(self, leftwards: Array) -> Array:
        """The (n, 3) line at these distances to the left of the centre."""
        return self.points + leftwards[:, None] * (self.forward @ [[0, 1, 0], [-1, 0, 0]])


@dataclass(frozen=True)
class StopLine:
    """Where a light or a stop sign holds the traffic that enters one lane."""

    signal: Box
    lane: int  # -1 without a map
    point: Array  # (3,) m


def read_lanes(survey: Survey, origin: Array) -> list[Lane]:
    """The survey's lanes, relative to `origin`."""
    ids = {lane["key"]: id for id, lane in enumerate(survey["lanes"])}
    lanes = []
    for id, lane in enumerate(survey["lanes"]):
        table = np.array(lane["points"])
        heading = -np.radians(table[:, 3])
        lanes.append(
            Lane(
                id,
                right_handed(table[:, :3]) - origin,
                np.column_stack([np.cos(heading), np.sin(heading)]),
                table[:, 4:],
                lane["marks"],
                [ids[key] for key in lane["successors"] if key in ids],
                lane["junction"],
                lane.get("speed_limit") or math.nan,
            )
        )
    return lanes


def road_map(lanes: Sequence[Lane], crosswalks: Sequence[Array], signs: Sequence[StopLine]) -> RoadMap:
    """The lanes, which keep their ids, followed by stop signs, lines, edges and crosswalks."""
    features = [(FeatureKind.LANE_STREET, lane.points) for lane in lanes]
    links = [(lane.id, successor) for lane in lanes for successor in lane.successors]
    for _, group in itertools.groupby(signs, lambda line: line.signal["id"]):
        lines = list(group)
        links += [(len(features), line.lane) for line in lines]
        features.append((FeatureKind.STOP_SIGN, lines[0].point[None]))
    features += [line for lane in lanes for line in _painted_lines(lane)]
    features += [(FeatureKind.EDGE_BOUNDARY, edge) for edge in _edges(lanes)]
    features += [(FeatureKind.CROSSWALK, outline) for outline in crosswalks]
    limits = np.full(len(features), np.nan)
    limits[: len(lanes)] = [lane.speed_limit for lane in lanes]
    points, counts = join_lines([points for _, points in features])
    return stack_map(points, counts, [kind for kind, _ in features], range(len(features)), limits, links)


def _painted_lines(lane: Lane) -> Iterator[tuple[FeatureKind, Array]]:
    for side, leftwards in enumerate((1, -1)):
        border, start = lane.offset(leftwards * lane.reach[:, 0]), 0
        for mark, stretches in itertools.groupby(marks[side] for marks in lane.marks):
            end = start + len(list(stretches))
            if mark in _LINES:
                yield _LINES[mark], border[start : end + 1]
            start = end


def _edges(lanes: Sequence[Lane]) -> Iterator[Array]:
    """The outlines of the paving, with the road on their left. OpenDRIVE has none, since lanes overlap."""
    if not lanes:
        return
    strips = [
        np.vstack([lane.offset(lane.reach[:, 1]), lane.offset(-lane.reach[:, 2])[::-1]]) for lane in lanes
    ]
    borders = np.vstack(strips)
    corner, size = borders[:, :2].min(axis=0) - 1, np.ptp(borders[:, :2], axis=0) + 2
    pixel = max(PIXEL, size.max() / MOST_PIXELS)
    paved = np.zeros(np.ceil(size[::-1] / pixel).astype(int), np.uint8)
    for strip in strips:
        cv2.fillPoly(paved, [np.round((strip[:, :2] - corner) / pixel).astype(np.int32)], 1)
    paved = cv2.morphologyEx(paved, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))  # seams between lanes
    for contour in cv2.findContours(paved, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        if cv2.contourArea(contour) * pixel**2 > SMALLEST_ISLAND:
            outline = cv2.approxPolyDP(contour, 1.0, closed=True)[::-1, 0] * pixel + corner
            yield _on_the_ground(np.vstack([outline, outline[:1]]), borders)


def _on_the_ground(outline: Array, ground: Array) -> Array:
    """An outline with a point at least every 10 m, each at the height of the nearest ground point."""
    pieces = [
        np.linspace(start, end, math.ceil(math.dist(start, end) / 10), endpoint=False)
        for start, end in itertools.pairwise(outline)
    ]
    points = np.vstack([*pieces, outline[-1:]]).astype(np.float32)
    matches = cv2.BFMatcher().match(points, ground[:, :2].astype(np.float32))
    return np.column_stack([points, ground[[match.trainIdx for match in matches], 2]])


def stop_lines(lanes: Sequence[Lane], signal: Box, origin: Array) -> list[StopLine]:
    """The lines of a light or stop sign, where Bench2Drive's evaluator judges them.

    A light's lines are where the lanes through its trigger enter the junction. A stop sign's are at
    its trigger.
    """
    trigger = right_handed(signal["trigger_volume_location"]) - origin
    if not lanes:
        return [StopLine(signal, -1, trigger)] if signal.get("affects_ego") else []
    through = _lanes_through(lanes, trigger, max(signal["trigger_volume_extent"][:2]))
    if signal["type_id"] == "traffic.stop" and not version_1.in_use():
        return _lines_at_trigger(signal, through, trigger)
    lines: dict[int, Array] = {}
    for lane, index in through:
        entered = _junction_lanes(lanes, lane, trigger)
        lines |= {inner.id: inner.points[0] for inner in entered} or {lane.id: lane.points[index]}
    return [StopLine(signal, lane, point) for lane, point in lines.items()]


def _lines_at_trigger(sign: Box, through: Sequence[tuple[Lane, int]], trigger: Array) -> list[StopLine]:
    """Each lane's point beside the trigger, leaving out lanes that end just before it or begin just after."""
    gaps = [float((trigger - lane.points[index])[:2] @ lane.forward[index]) for lane, index in through]
    return [
        StopLine(sign, lane.id, lane.points[index] + gap * np.append(lane.forward[index], 0))
        for (lane, index), gap in zip(through, gaps, strict=True)
        if abs(gap) < min(map(abs, gaps)) + 0.6
    ]


def _lanes_through(lanes: Sequence[Lane], centre: Array, half_length: float) -> list[tuple[Lane, int]]:
    """The lanes, and their nearest points, that a trigger spans. It lies across lanes of one direction."""
    near = []
    for lane in lanes:
        distances = np.linalg.norm((lane.points - centre) * [1, 1, 0.5], axis=1)
        index = int(distances.argmin())
        if not lane.in_junction and distances[index] < half_length + lane.reach[index, 0]:
            near.append((distances[index], lane, index))
    if not near:
        return []
    _, nearest, at = min(near, key=lambda entry: entry[0])
    return [(lane, index) for _, lane, index in near if lane.forward[index] @ nearest.forward[at] > 0.7]


def _junction_lanes(lanes: Sequence[Lane], lane: Lane, trigger: Array) -> list[Lane]:
    """The lanes of the junction that this lane leads into soon after the trigger."""
    for _ in lanes:
        following = [lanes[successor] for successor in lane.successors]
        if not following or math.dist(lane.points[-1], trigger) > FURTHEST_STOP_LINE:
            break
        if following[0].in_junction:
            return following
        lane = following[0]
    return []
