"""A metric of your own, paid as a reward at each step and reported by evaluation."""

import gymnasium as gym
import numpy as np

import olcl_gym
from olcl_gym.metrics import Metric, declare_stepwise
from olcl_gym.wrappers import MetricReward


@declare_stepwise(Metric("tailgating", "custom", "", "lower", "Share of steps under 1 s behind a leader."))
def tailgating(signals):
    return signals["min_time_gap"] < 1.0


env = MetricReward(gym.make("olcl/Drive-v0"), {"progress": 10, "failure": -10, "tailgating": -0.1})
env.reset(options={"scenario": "test-0-00007-hard_brake"})
paid, ended = [], False
while not ended:
    _, _, terminated, truncated, info = env.step(np.zeros(2, np.float32))
    paid.append(info["reward_terms"])
    ended = terminated or truncated
for name in paid[0]:
    print(f"{name}: {sum(terms[name] for terms in paid):.2f}")

results = olcl_gym.evaluate(
    ["idm", "constant_velocity"], "builtin", modes="reactive", metrics="tailgating", limit=25
)
