"""Collisions and time to collision, as NAVSIM and nuPlan judge them."""

import math

from olcl_gym.conventions import DT, Array, ObjectKind, Record
from olcl_gym.kernels.geometry import (
    boxes_overlap,
    footprints_overlap,
    heights_overlap,
    same_level,
    speed_of,
    within_reach,
)
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.metrics.official.map_areas import at_junction
from olcl_gym.metrics.official.polygons import in_one_lane, in_several_lanes
from olcl_gym.metrics.official.workspace import HORIZON, Workspace, blame, polygons_in
from olcl_gym.sim.contacts import AXLE_SHARE, BEHIND, bearing_cosine, is_at_fault
from olcl_gym.sim.roads import is_straddling
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.vehicle import follow_ground

AHEAD = math.cos(math.radians(30))
CREEPING = 0.005  # m/s: slower than this, the ego has no time to collision
TTC_STEPS = 9
NAVSIM_STRIDE = 3  # steps between the shifted boxes that NAVSIM tests

_TOUCHED, _DISMISSED = 1, 2  # marks: a track no longer counts for collisions, or for time to collision


@kernel
def judge_plan_contacts(
    scene: Scene, work: Workspace, states: Array, starts: Array, spare_initial: bool, findings: Array
) -> bool:
    """NAVSIM's collision and time-to-collision scores of the tracked and located plan in `work`.

    Args:
        scene: The map.
        work: The plan.
        states, starts: The other objects, with frame 0 at the plan's start. There may be too few frames
            for the last looks ahead, which are then left out.
        spare_initial: Whether to ignore objects that overlap the ego at the start, as v2 does.
        findings: Receives the collision score, and then the time-to-collision score.

    Returns:
        Whether any object was ignored because it overlaps the ego at the start.
    """
    marks, shifted, spared = work.marks, work.probes[0], False
    clear_marks(work)
    for step in range(HORIZON + 1):
        ego = work.path[step]
        speed = wide(speed_of(ego))
        work.probes[0] = ego
        for ahead in range(0, min(TTC_STEPS + 1, len(starts) - 1 - step), NAVSIM_STRIDE):
            _advance(ego, speed * ahead * DT, shifted)
            for index in range(starts[step + ahead], starts[step + ahead + 1]):
                other = states[index]
                if not _meets(scene, ego, shifted, other):
                    continue
                if spare_initial and step + ahead == 0:
                    marks[other.track], spared = _TOUCHED | _DISMISSED, True
                straddling = work.places[step].depth > 0 or _straddles_in_navsim(scene, work, ego)
                if ahead == 0 and not marks[other.track] & _TOUCHED:
                    if is_at_fault(ego, other, _first_speed(states, starts[0], other), straddling):
                        blame(findings[0], 0.5 if other.kind == ObjectKind.OTHER.value else 0.0, step, other)
                    else:
                        marks[other.track] |= _TOUCHED
                if speed >= CREEPING and not marks[other.track] & _DISMISSED:
                    if _is_concern(scene, work, ego, other, straddling):
                        blame(findings[1], 0.0, step, other)
                    else:
                        marks[other.track] |= _DISMISSED
            if findings[1].value == 0:
                break
        if findings[0].value == 0 and findings[1].value == 0:
            break
    return spared


@kernel
def judge_drive_contacts(
    scene: Scene, work: Workspace, path: Array, states: Array, starts: Array, findings: Array
) -> None:
    """nuPlan's collision and time-to-collision scores of a path, into the first two `findings`."""
    clear_marks(work)
    for step in range(len(path)):
        ego = path[step]
        speed = wide(speed_of(ego))
        for index in range(starts[step], starts[step + 1]):
            other = states[index]
            is_static = other.kind == ObjectKind.OTHER.value
            other_speed = 0.0 if is_static else wide(speed_of(other))
            if (
                not within_reach(ego, other, (speed + other_speed) * TTC_STEPS * DT)
                or work.marks[other.track]
            ):
                continue
            if boxes_overlap(ego, other):
                work.marks[other.track] = _TOUCHED
                if is_at_fault(ego, other, other_speed, _straddles_in_nuplan(scene, work, ego)):
                    blame(findings[0], max(findings[0].value - 0.5, 0.0) if is_static else 0.0, step, other)
                    blame(findings[1], 0.0, step, other)
            elif (
                findings[1].value > 0
                and speed > CREEPING
                and _meet_soon(scene, work, ego, other, other_speed)
            ):
                if _is_concern(scene, work, ego, other, _straddles_in_nuplan(scene, work, ego)):
                    blame(findings[1], 0.0, step, other)


@inline
def clear_marks(work: Workspace) -> None:
    """Unmark every track."""
    marks = work.marks
    for track in range(len(marks)):
        marks[track] = 0


@inline
def _advance(box: Record, distance: float, moved: Record) -> None:
    moved.x, moved.y = box.x + distance * box.cos, box.y + distance * box.sin


@inline
def _meets(scene: Scene, ego: Record, shifted: Record, other: Record) -> bool:
    """Whether the ego's shifted box overlaps another. On a hill, the shift changes its height too."""
    if not (within_reach(shifted, other, 0.0) and footprints_overlap(shifted, other)):
        return False
    if scene.version_1:
        return heights_overlap(shifted, other)
    follow_ground(scene, ego, shifted)
    return same_level(shifted, other)


@inline
def _first_speed(states: Array, first: int, other: Record) -> float:
    """NAVSIM keeps each object's speed from the frame in which it first appears."""
    while states[first].track != other.track:
        first += 1
    return wide(speed_of(states[first]))


@inline
def _straddles_in_navsim(scene: Scene, work: Workspace, ego: Record) -> bool:
    polygons = polygons_in(work)
    return in_several_lanes(polygons, ego) if polygons.has_polygons else is_straddling(scene, ego)


@inline
def _straddles_in_nuplan(scene: Scene, work: Workspace, ego: Record) -> bool:
    polygons = polygons_in(work)
    return not in_one_lane(polygons, ego) if polygons.has_polygons else is_straddling(scene, ego)


@inline
def _is_concern(scene: Scene, work: Workspace, ego: Record, other: Record, straddling: bool) -> bool:
    """Objects ahead count, and those to the side if the ego is not simply in its lane."""
    bearing = bearing_cosine(ego, other)
    if bearing > AHEAD or bearing < BEHIND:
        return bearing > AHEAD
    return straddling or at_junction(scene, polygons_in(work), ego, AXLE_SHARE * ego.length)


@inline
def _meet_soon(scene: Scene, work: Workspace, ego: Record, other: Record, other_speed: float) -> bool:
    """Whether two boxes that keep their headings and speeds overlap at one of the next nine steps."""
    probes, speed = work.probes, wide(speed_of(ego))
    probes[0], probes[1] = ego, other
    for ahead in range(1, TTC_STEPS + 1):
        _advance(ego, speed * ahead * DT, probes[0])
        _advance(other, other_speed * ahead * DT, probes[1])
        if within_reach(probes[0], probes[1], 0.0) and footprints_overlap(probes[0], probes[1]):
            follow_ground(scene, ego, probes[0])
            follow_ground(scene, other, probes[1])
            return same_level(probes[0], probes[1])
    return False
