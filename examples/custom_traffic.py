"""Traffic of your own, and what it does to a policy's results."""

import numpy as np

import olcl_gym
from olcl_gym.conventions import DT


def hesitant(view):
    """Road users follow their logs until step 30. Then all brake at 3 m/s², straight on, to a stop."""
    if view.step < 30:
        return view.logged
    others = view.others
    speeds = np.hypot(others["vx"], others["vy"])
    kept = np.maximum(speeds - 3 * DT, 0) / np.maximum(speeds, 1e-6)
    for position, velocity in ("x", "vx"), ("y", "vy"):
        others[velocity] *= kept
        others[position] += others[velocity] * DT
    return others


for name, traffic in ("faithful", "faithful"), ("hesitant", hesitant):
    results = olcl_gym.evaluate("idm", "builtin", modes="reactive", traffic=traffic, limit=10, progress=False)
    means = results.episodes.query("policy == 'idm'")[["failure", "progress", "traffic_ade"]].mean()
    print(f"{name} traffic:", ", ".join(f"{metric} {value:.2f}" for metric, value in means.items()))
