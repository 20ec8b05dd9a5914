"""Make the scene in which a change takes place."""

import dataclasses
import functools

import numpy as np

from olcl_gym.agents.attack.changes import EGO_SHIFT, size_of
from olcl_gym.agents.attack.courses import Course
from olcl_gym.agents.attack.gates import hits_nobody
from olcl_gym.agents.attack.motion import MOVE, drive_change, first_step, furthest_from_log
from olcl_gym.conventions import DT, HISTORY, Array, Record
from olcl_gym.kernels.geometry import clip, from_frame, norm, set_heading, signed_speed
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.scenarios.layout.moved import with_tracks
from olcl_gym.scenarios.layout.parts import Layout
from olcl_gym.scenarios.scenario import Tracks
from olcl_gym.sim.roads import offroad_depth
from olcl_gym.sim.scene import Scene

REJOINING = 3.0  # s in which the ego's log returns from a shifted start
REJOINING_DISTANCE = 15.0  # m that it takes at least, for the sideways part


@dataclasses.dataclass(frozen=True, eq=False)
class Variant:
    """A scene of T steps with one change."""

    original: Scene
    course: Course
    change: Array  # (1,) CHANGE
    first: int  # the last step at which the road user is on its log
    end: int  # the step at which it has left the scene, or T
    states: Array  # (T,) STATE of the road user, with zeros where it is absent
    moves: Array  # (T,) MOVE of the road user, from `first` to `end`
    log: Array  # (T,) STATE of the ego

    @property
    def moved(self) -> float:
        """The furthest that the road user gets from its log, in m."""
        return furthest_from_log(self.course, self.states, self.first, self.end)

    @property
    def size(self) -> float:
        """The change's `size_of`."""
        return float(size_of(self.change, self.moved)[0])

    @property
    def amounts(self) -> tuple[float, float]:
        """The m/s and the metres of the change that come about. It may end before it has reached its aim."""
        steps, change = slice(self.first, self.end), self.change[0]
        gains = np.hypot(self.states["vx"], self.states["vy"]) - self.course.speeds
        parts = (np.sign(change["speed"]), gains), (np.sign(change["offset"]), self.moves["left"])
        speed, offset = (float(sign * (sign * values[steps]).max(initial=0)) for sign, values in parts)
        return speed, offset

    @functools.cached_property
    def tracks(self) -> Tracks:
        """The scenario's tracks, with the change."""
        tracks, start = self.original.scenario.tracks, self.original.start
        names = "position", "heading", "velocity", "size", "valid"
        moved = dataclasses.replace(tracks, **{name: getattr(tracks, name).copy() for name in names})
        _write(moved, self.course.track, self.first + 1, self.states[self.first + 1 :])
        if self.log is self.original.log:
            return moved
        _write(moved, 0, 0, self.log[: self.original.log_end + 1])
        if tracks.ego_acceleration is None:
            return moved
        gain = np.hypot(*moved.velocity[0].T) - np.hypot(*tracks.velocity[0].T)
        extra = np.where(np.arange(len(gain)) > start, np.gradient(gain, DT), 0)
        return dataclasses.replace(moved, ego_acceleration=(tracks.ego_acceleration + extra).astype("f4"))

    @functools.cached_property
    def scene(self) -> Scene:
        """The scene to drive. It keeps the original's `scenario`, and so all that was prepared for that."""
        original = self.original
        layout = with_tracks(Layout(original.shared, original.mission), self.tracks)
        return Scene(original.scenario, *layout, original.start)


def make_variant(scene: Scene, course: Course, change: Array) -> Variant:
    """The variant for one change, (1,). A shift that would make the ego's log unsafe is left out."""
    change, states, log = change.copy(), course.log.copy(), scene.log
    first, moves = first_step(change[0]), np.zeros(len(states), MOVE)
    end = drive_change(scene, course, change[0], first, states, moves)
    states[end:] = 0
    if any(change[name][0] for name in EGO_SHIFT) and not _shift(scene, change[0], log := log.copy()):
        change[list(EGO_SHIFT)], log = 0, scene.log
    return Variant(scene, course, change, first, end, states, moves, log)


def _write(tracks: Tracks, track: int, first: int, states: Array) -> None:
    steps = slice(first, first + len(states))
    tracks.valid[track, steps], tracks.heading[track, steps] = states["kind"] > 0, states["heading"]
    columns = (tracks.position, "x y z"), (tracks.velocity, "vx vy"), (tracks.size, "length width height")
    for array, names in columns:
        for axis, name in enumerate(names.split()):
            array[track, steps, axis] = states[name]


@kernel
def _shift(scene: Scene, change: Record, log: Array) -> bool:
    """Shift the ego's history, and let its log ease back. Returns whether that is as safe as before.

    The sideways part fades with distance, so a standing car does not slide. The change of speed is first
    cut to what never makes the log reverse.
    """
    start, end = scene.start, scene.log_end + 1
    for step in range(min(end, start + int(REJOINING / DT))):
        room = np.floor(500 * max(signed_speed(log[step]), 0.0)) / 1000
        change.ego_speed = clip(change.ego_speed, -room, room)
    distances = np.zeros(end)
    for step in range(1, end):
        distances[step] = distances[step - 1] + norm(
            log[step].x - log[step - 1].x, log[step].y - log[step - 1].y
        )
    reach = max(REJOINING * signed_speed(log[start]), REJOINING_DISTANCE)
    for step in range(end):
        state, distance, time = log[step], distances[step] - distances[start], (step - start) * DT
        if distance >= reach and time >= REJOINING:
            break
        left, slope = _faded(change.ego_left, change.ego_turn, distance, reach)
        ahead, extra_speed = _faded(0.0, change.ego_speed, time, REJOINING)
        speed, depth = signed_speed(state) + extra_speed, offroad_depth(scene, state)
        state.x, state.y = from_frame(state, ahead, left)
        set_heading(state, state.heading + slope)
        state.vx, state.vy = speed * state.cos, speed * state.sin
        if offroad_depth(scene, state) > max(depth, 0.0):
            return False
    return hits_nobody(scene, log[: step + 1], start - HISTORY - 1)


@inline
def _faded(value: float, slope: float, at: float, span: float) -> tuple[float, float]:
    """The value and slope of a line through 0 that, after 0, bends smoothly to nothing within `span`."""
    share = clip(at / span, 0.0, 1.0)
    weight, fading = 1 - share * share * (3 - 2 * share), -6 * share * (1 - share) / span
    return (value + slope * at) * weight, slope * weight + (value + slope * at) * fading
