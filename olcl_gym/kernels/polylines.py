"""Small operations on (n, 3) polylines. Lengths are measured on the ground plane."""

import numpy as np

from olcl_gym.conventions import Array


def arc_lengths(points: Array) -> Array:
    """The distance from the first point to each point."""
    steps = np.diff(points[:, :2], axis=0)
    return np.append(0.0, np.cumsum(np.hypot(steps[:, 0], steps[:, 1])))


def interpolate(at: Array, arcs: Array, values: Array) -> Array:
    """Interpolate the rows of `values`, which belong to the distances `arcs`, at the distances `at`."""
    return np.column_stack([np.interp(at, arcs, column) for column in values.T])


def resample(points: Array, at: Array) -> Array:
    """The points at these distances along a line. Distances beyond an end give that end."""
    return interpolate(at, arc_lengths(points), points)


def tangents(points: Array) -> Array:
    """(n, 2) unit vectors along a line of two points or more."""
    steps = np.gradient(points[:, :2], axis=0)
    return steps / np.maximum(np.hypot(steps[:, :1], steps[:, 1:]), 1e-9)


def in_frame(offsets: Array, directions: Array) -> tuple[Array, Array]:
    """How far offsets reach along, and to the left of, unit vectors."""
    x, y, cos, sin = offsets[..., 0], offsets[..., 1], directions[..., 0], directions[..., 1]
    return x * cos + y * sin, y * cos - x * sin


def unit_vectors(headings: Array) -> Array:
    """(..., 2) the direction of each heading."""
    return np.stack([np.cos(headings), np.sin(headings)], axis=-1)


def smoothstep(share: Array) -> Array:
    """Rises from 0 to 1 as `share` does, and is level at both ends."""
    share = np.clip(share, 0, 1)
    return share * share * (3 - 2 * share)


def smoothed(points: Array, sigma: float) -> Array:
    """Smooth evenly spaced points with a Gaussian of `sigma` points, without tightening bends."""
    reach = int(6 * sigma)
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    bell /= bell.sum()
    weights = 2 * bell - np.convolve(bell, bell, "same")  # adds back what one pass cuts off a corner
    weights /= weights.sum()
    padded = np.pad(points, [(reach, reach), (0, 0)], "reflect", reflect_type="odd")
    return np.column_stack([np.convolve(column, weights, "valid") for column in padded.T])
