"""Hand-made scenes, and a loop that drives them."""

import gymnasium as gym
import numpy as np

import olcl_gym  # noqa: F401
from olcl_gym.conventions import DT, START_STEP
from olcl_gym.kernels.records import STATE
from olcl_gym.scenarios import Feature, FeatureKind, Track, make_scenario
from olcl_gym.wrappers import RecordMetrics

TIME = DT * (np.arange(91) - START_STEP)  # s since the episode's start, at each step
ROUTE = [(-50, 0), (600, 0)]


def road(half_width=6.0, speed_limit=np.nan, z=0.0):
    """A straight road along x with one lane on y = 0, whose id is 0."""
    return [
        Feature(FeatureKind.LANE_STREET, [(-100, 0, z), (700, 0, z)], speed_limit=speed_limit),
        Feature(FeatureKind.EDGE_BOUNDARY, [(-100, -half_width, z), (700, -half_width, z)]),
        Feature(FeatureKind.EDGE_BOUNDARY, [(700, half_width, z), (-100, half_width, z)]),
    ]


def scene(*others, ego=None, features=None, lights=(), route=ROUTE, id="scene"):
    """By default, a 4.5 × 2 m ego at 10 m/s that is at the origin when the episode starts."""
    features = road() if features is None else features
    return make_scenario(id, ego or Track.straight(0, 0, 10), others, features, lights, route)


def along_x(x, y=0.0, **arguments):
    """A track that faces +x, from its x at each step."""
    return Track(np.column_stack(np.broadcast_arrays(x, y)), heading=0.0, **arguments)


def control(acceleration=0.0, curvature=0.0):
    """A policy that always gives one command, in m/s² and 1/m."""
    return lambda env: np.array([acceleration / 6, curvature / 0.3], np.float32)


def expert(env):
    """The policy that follows the log."""
    return env.unwrapped.expert_action()


def run(scenario, policy=None, **settings):
    """Drive to the end, by default with zero control and past any failure. Returns the metrics and drive."""
    env = RecordMetrics(gym.make("olcl/Drive-v0", scenarios=scenario, **{"terminate_on": (), **settings}))
    env.reset(seed=0)
    info = {}
    while "metrics" not in info:
        info = env.step((policy or control())(env))[4]
    return info["metrics"], env.unwrapped.drive()


def track_states(drive, track):
    """One other track's states by step, over the steps at which it is present."""
    frames = ((step, drive.frame(step)) for step in range(drive.last_step + 1))
    return {step: state for step, frame in frames for state in frame[frame["track"] == track]}


def box(x, y, heading=0.0, length=4.0, width=2.0, vx=0.0, vy=0.0, z=0.0):
    """A vehicle as a STATE record."""
    values = (x, y, z, heading, np.cos(heading), np.sin(heading), vx, vy, length, width, 1.6, 1, 1)
    return np.array([values], STATE)[0]
