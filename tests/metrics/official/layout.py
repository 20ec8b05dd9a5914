"""The geometry of the cases that the official code scored. It needs NumPy only.

A two-lane road bends at a constant rate. The ego's rear axle is at the origin at step 10, on the right lane.
"""

import numpy as np

LENGTH, WIDTH, LEVER = 5.176, 2.297, 1.461  # nuPlan's car, and its rear axle's distance behind the centre


def on_road(curvature, along, left=0.0):
    """(n, 3) x, y and heading, this far along the right lane's centre and to its left."""
    along = np.asarray(along, float)
    heading = curvature * along
    x = along * np.sinc(heading / np.pi) - left * np.sin(heading)
    y = along * np.sin(heading / 2) * np.sinc(heading / (2 * np.pi)) + left * np.cos(heading)
    return np.stack([x, y, heading], axis=-1)


def times(steps):
    return (np.arange(steps) - 10) / 10


def ego_log(case, steps=91):
    """The logged rear axle's poses and speeds."""
    t = times(steps)
    along = case["speed"] * t + case["acceleration"] * t**2 / 2
    return on_road(case["curvature"], along), case["speed"] + case["acceleration"] * t


def object_log(other, steps=91):
    """An object's centre poses, velocities and validity. It speeds up along a straight line."""
    t, heading = times(steps), other["heading"]
    direction = np.array([np.cos(heading), np.sin(heading)])
    along, speed = (
        other["speed"] * t + other["acceleration"] * t**2 / 2,
        other["speed"] + other["acceleration"] * t,
    )
    poses = np.column_stack([[other["x"], other["y"]] + along[:, None] * direction, np.full(steps, heading)])
    return poses, speed[:, None] * direction, np.arange(steps) >= other["appears"]


def moved(poses, forward):
    """The poses of a point further forward on the same car."""
    heading = poses[..., 2]
    return poses + forward * np.stack([np.cos(heading), np.sin(heading), 0 * heading], axis=-1)
