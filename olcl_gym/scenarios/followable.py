"""Which vehicles of a scene have a log that a car could follow, and for which steps."""

import numpy as np

from olcl_gym.conventions import DT, Array, ObjectKind
from olcl_gym.kernels.polylines import in_frame, unit_vectors
from olcl_gym.scenarios.scenario import Scenario

_LEAST_FUTURE = 30  # steps after the start step
_LEAST_TRAVEL = 2.0  # m from where the vehicle is at the start step
# Limits on one step, beyond which the tracker has glitched.
_MAX_JUMP = 0.5  # m from where the recorded velocity leads
_MAX_TURN = 0.3  # rad
# Limits on the motion over half a second, which averages the tracker's noise out.
_SPAN = 5  # steps
_MAX_ACCELERATION = 12.0  # m/s², which is more than tyres give
_MAX_SLIP = 2.0  # m/s sideways, beyond what turning gives the centre of a box
_MAX_REVERSING = 0.5  # m/s; episodes and routes only lead forwards


def followable_stretches(scenario: Scenario) -> list[tuple[int, int, int]]:
    """(track, first step, end step) for each vehicle that moves during a long enough stretch of sound log.

    A vehicle's stretch is its longest. It must hold the scenario's history and three seconds more.
    """
    tracks, start = scenario.tracks, scenario.start_step
    least = start + _LEAST_FUTURE
    positions = np.where(tracks.valid[..., None], tracks.position, _first_positions(scenario))
    extents = np.hypot(np.ptp(positions[..., 0], axis=1), np.ptp(positions[..., 1], axis=1))
    is_candidate = (tracks.kinds == ObjectKind.VEHICLE) & (extents >= _LEAST_TRAVEL)
    vehicles = np.flatnonzero(is_candidate & (tracks.valid.sum(axis=1) > least))
    stretches = []
    for track, sound in zip(vehicles.tolist(), _sound_steps(scenario, vehicles), strict=True):
        breaks = np.flatnonzero(np.concatenate([[True], ~sound, [True]]))
        longest = int(np.diff(breaks).argmax())
        first, end = breaks[longest : longest + 2].tolist()
        if end - first > least:
            path = tracks.position[track, first + start : end, :2]
            if np.linalg.norm(path - path[0], axis=1).max() >= _LEAST_TRAVEL:
                stretches.append((track, first, end))
    return stretches


def _first_positions(scenario: Scenario) -> Array:
    tracks = scenario.tracks
    return tracks.position[np.arange(len(tracks.ids)), tracks.valid.argmax(axis=1), None]


def _sound_steps(scenario: Scenario, vehicles: Array) -> Array:
    """(V, T - 1) whether a car could make each step from one state to the next."""
    tracks = scenario.tracks
    position, velocity = tracks.position[vehicles, :, :2], tracks.velocity[vehicles]
    heading = np.unwrap(tracks.heading[vehicles], axis=1)
    valid = tracks.valid[vehicles] & (tracks.size[vehicles, :, :2] > 0).all(axis=2)
    sound = valid[:, 1:] & valid[:, :-1]
    expected = (velocity[:, 1:] + velocity[:, :-1]) / 2 * DT
    sound &= np.linalg.norm(np.diff(position, axis=1) - expected, axis=2) < _MAX_JUMP
    sound &= np.abs(np.diff(heading, axis=1)) < _MAX_TURN
    span = _SPAN * DT
    mean_velocity = (position[:, _SPAN:] - position[:, :-_SPAN]) / span
    forwards, sideways = in_frame(mean_velocity, unit_vectors((heading[:, _SPAN:] + heading[:, :-_SPAN]) / 2))
    swing = np.abs(heading[:, _SPAN:] - heading[:, :-_SPAN]) / span * tracks.size[vehicles, _SPAN:, 0] / 2
    acceleration = np.linalg.norm(mean_velocity[:, _SPAN:] - mean_velocity[:, :-_SPAN], axis=2) / span
    for steps, is_impossible in (
        (_SPAN, (forwards < -_MAX_REVERSING) | (np.abs(sideways) > swing + _MAX_SLIP)),
        (2 * _SPAN, acceleration > _MAX_ACCELERATION),
    ):
        # A window that holds a gap or a glitch says nothing more. Any other is broken in its middle.
        is_whole = np.lib.stride_tricks.sliding_window_view(sound, steps, axis=1).all(axis=2)
        sound[:, steps // 2 :][:, : is_whole.shape[1]] &= ~(is_impossible & is_whole)
    return sound
