"""A plain Gymnasium loop, in which the logged driver's actions stand in for a policy's."""

import gymnasium as gym

from olcl_gym.wrappers import ClosedLoopReactive, RecordMetrics  # importing olcl_gym registers its envs

env = RecordMetrics(ClosedLoopReactive(gym.make("olcl/Drive-v0", scenarios="builtin")))
for seed in range(3):
    observation, info = env.reset(seed=seed)
    total, ended = 0.0, False
    while not ended:
        action = env.unwrapped.expert_action()  # yours goes here: acceleration and curvature, from -1 to 1
        observation, reward, terminated, truncated, info = env.step(action)
        total, ended = total + reward, terminated or truncated
    metrics = info["metrics"]
    print(f"{info['scenario_id']}: return {total:.1f}, progress {metrics['progress']:.2f}")
env.close()
