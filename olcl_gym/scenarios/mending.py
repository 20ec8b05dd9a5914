"""Repair the velocities and jumps that data converters leave at the ends of a log."""

import dataclasses

import numpy as np

from olcl_gym.conventions import DT, Array
from olcl_gym.kernels.jit import kernel
from olcl_gym.kernels.polylines import smoothstep
from olcl_gym.scenarios.scenario import Tracks

_END_STATES = 2  # states at each end of a track whose velocity may have collapsed
_COLLAPSED = 0.55  # share of the expected speed, at or below which a velocity has collapsed
_STEADY = 0.05  # share by which the next three speeds may differ; beyond that, they may be the faulty ones
_LEAST_LOSS = 1.0  # m/s that a collapsed velocity must be short by
_LEAST_LOSS_AT_ZERO = 0.2  # m/s; a velocity of exactly zero is usually a placeholder
_DIFFERENCED = (
    0.02  # m/s of rounding between a velocity and the difference of positions that it was made from
)
_JUMP = 0.5  # m/s by which a step must differ from the median of the five around it
_SPREAD = 10  # steps on each side of a jump over which it is spread


def mend_tracks(tracks: Tracks) -> Tracks:
    """Repair checked tracks. If nothing is wrong with them, the same object is returned.

    The first or last velocities of a track are replaced where they drop towards zero while its positions
    move on. Jumps in the ego's position are removed only if its velocities were computed from them.
    """
    tracks = _without_ego_jumps(tracks)
    velocity = tracks.velocity.copy()
    if _restore_end_velocities(tracks.position, velocity, tracks.valid):
        return dataclasses.replace(tracks, velocity=velocity)
    return tracks


def _without_ego_jumps(tracks: Tracks) -> Tracks:
    """ScenarioNet's nuScenes converter leaves the ego with jumps, and with speeds that spike at each.

    Its positions skip ahead wherever the vehicle's bus lost a message, and jump again in the last half
    second, where another source takes over. Such a log is recognised by its velocities, which are forward
    differences of the positions and end in zero.
    """
    if tracks.velocity[0, -1].any() or not tracks.valid[0].all():
        return tracks
    poses = np.column_stack([tracks.position[0, :, :2], np.unwrap(tracks.heading[0].astype(float))])
    steps = np.diff(poses, axis=0)
    if np.abs(steps[:, :2] / DT - tracks.velocity[0, :-1]).max() > _DIFFERENCED:
        return tracks
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(steps, [(2, 2), (0, 0)], "symmetric"), 5, 0)
    medians = np.median(windows, axis=2)
    excess = steps - medians
    # A Hampel filter: hard braking makes neighbouring steps differ too, and is no jump.
    scatter = np.median(np.linalg.norm((windows - medians[..., None])[:, :2], axis=1), axis=1)
    jumps = np.flatnonzero(np.hypot(excess[:, 0], excess[:, 1]) > np.maximum(_JUMP * DT, 2 * scatter))
    if not len(jumps):
        return tracks
    for jump in jumps:
        poses[jump + 1 :] -= excess[jump]
        if jump + _SPREAD < len(poses):  # there is time to rejoin the logged positions gradually
            share = smoothstep((np.arange(len(poses)) - jump - 0.5 + _SPREAD) / (2 * _SPREAD))
            poses += share[:, None] * excess[jump]
    position, heading, velocity = tracks.position.copy(), tracks.heading.copy(), tracks.velocity.copy()
    position[0, :, :2] = poses[:, :2]
    heading[0] = np.arctan2(np.sin(poses[:, 2]), np.cos(poses[:, 2]))
    velocity[0] = np.gradient(poses[:, :2], DT, axis=0)
    return dataclasses.replace(tracks, position=position, heading=heading, velocity=velocity)


@kernel
def _restore_end_velocities(position: Array, velocity: Array, valid: Array) -> int:
    """Mend both ends of every unbroken run of states in place, and count the velocities replaced."""
    replaced = 0
    for track in range(valid.shape[0]):
        first = 0
        for after in range(valid.shape[1] + 1):
            if after < valid.shape[1] and valid[track, after]:
                continue
            for depth in range(min(_END_STATES, after - first - 3) - 1, -1, -1):
                for step, inward in ((first + depth, 1), (after - 1 - depth, -1)):
                    if _has_collapsed(position[track], velocity[track], step, inward, depth == 0):
                        for axis in range(2):
                            velocity[track, step, axis] = velocity[track, step + inward, axis]
                        replaced += 1
            first = after + 1
    return replaced


@kernel
def _has_collapsed(position: Array, velocity: Array, step: int, inward: int, is_end: bool) -> bool:
    """Whether a speed is far below both what the positions imply and the trend of the speeds beside it."""
    speed, inner = _speed(velocity, step), _speed(velocity, step + inward)
    if speed > _COLLAPSED * inner:
        return False
    trend = 2 * inner - _speed(velocity, step + 2 * inward)
    expected = min(inner, trend, _implied_speed(position, step, step + inward))
    if not is_end:
        expected = min(expected, _implied_speed(position, step, step - inward))
    if speed == 0:
        return expected > _LEAST_LOSS_AT_ZERO
    is_steady = max(abs(trend - inner), abs(_speed(velocity, step + 3 * inward) - inner)) < _STEADY * inner
    return is_steady and speed <= _COLLAPSED * expected and expected - speed > _LEAST_LOSS


@kernel
def _speed(velocity: Array, step: int) -> float:
    return float(np.sqrt(velocity[step, 0] ** 2 + velocity[step, 1] ** 2))


@kernel
def _implied_speed(position: Array, step: int, other: int) -> float:
    return float(
        np.hypot(position[step, 0] - position[other, 0], position[step, 1] - position[other, 1]) / DT
    )
