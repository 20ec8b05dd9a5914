"""Our side of `devkit_simulation.py`: the same planners under our protocol."""

import numpy as np

from olcl_gym import protocol_settings
from olcl_gym.agents.baselines import baseline
from olcl_gym.agents.policy import Planner
from olcl_gym.conventions import DT
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.factory import make_simulator
from olcl_gym.metrics import measure, select
from olcl_gym.sim.prepare import prepare

SCORES = [
    "nuplan_cls" + part for part in ("", "_nc", "_ttc", "_dac", "_ddc", "_sl", "_comfort", "_ep", "_mp")
]


def simple_distances(speed, interval, count):
    """How far the devkit's simple planner goes straight on: it brakes from above 5 m/s, and keeps braking."""
    distances, acceleration = [0.0], 0.0
    for _ in range(count):
        acceleration = 5 - abs(speed) if abs(speed) > 5 else acceleration
        distances.append(distances[-1] + speed * interval)
        speed += acceleration * interval
    return np.interp(DT * np.arange(1, 81), interval * np.arange(count + 1), distances)


class SimplePlanner(Planner):
    def act(self, simulator):
        ego, plans = simulator.world.ego[0, simulator.world.envs["step"][0]], np.zeros((1, 80, 3), np.float32)
        plans[0, :, 0] = simple_distances(ego["vx"] * ego["cos"] + ego["vy"] * ego["sin"], 0.25, 40)
        return plans


PLANNERS = {"log_future": baseline("log_replay"), "simple": SimplePlanner(), "idm": baseline("nuplan_idm")}


def simulate(scenario, planner, mode):
    """Our scores, in the devkit's order, and the drive."""
    policy = PLANNERS[planner]
    simulator = make_simulator(Settings(mode, **policy.env_settings, **protocol_settings("nuplan")))
    simulator.load(0, prepare(scenario))
    simulator.reset()
    while not simulator.ended:
        simulator.step(policy.act(simulator))
    drive = simulator.drive(0)
    values = measure(drive, select(["nuplan"]))
    return np.array([values[name] for name in SCORES]), drive


def ego_gaps(drive, theirs):
    """(T,) m between our ego and the devkit's."""
    ego = drive.ego[drive.start_step :][: len(theirs)]
    return np.hypot(ego["x"] - ego["x"][0] - theirs[:, 0], ego["y"] - ego["y"][0] - theirs[:, 1])


def vehicle_paths(drive, steps):
    """Each vehicle's (steps, 2) places by its id, from the ego's start, and NaN where it is absent."""
    start, paths = drive.ego[drive.start_step], {}
    for step in range(1, steps):
        frame = drive.frame(drive.start_step + step)
        for track, x, y in frame[frame["kind"] == 1][["track", "x", "y"]].tolist():
            path = paths.setdefault(drive.scenario.tracks.ids[track], np.full((steps, 2), np.nan))
            path[step] = x - start["x"], y - start["y"]
    return paths
