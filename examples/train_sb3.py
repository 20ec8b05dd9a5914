"""Train PPO with Stable-Baselines3, save it, and compare it with IDM: `python train_sb3.py [STEPS]`."""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

import olcl_gym
from olcl_gym.agents.sb3 import DriveCallback, DrivePolicy, DriveVecEnv, save_model

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 500_000

env = DriveVecEnv(128, "builtin:train:500", mode="reactive", reward="progress")
env = VecNormalize(VecMonitor(env), norm_obs=False, gamma=0.98)  # observations come scaled
model = PPO(
    DrivePolicy,
    env,
    learning_rate=1e-3,
    n_steps=32,
    batch_size=1024,
    n_epochs=4,
    gamma=0.98,
    policy_kwargs={"log_std_init": -1.4},
    tensorboard_log="runs/example",
    seed=0,
)
model.learn(steps, DriveCallback(every=100_000, limit=25))
save_model(model, "runs/example/model.zip")

results = olcl_gym.evaluate({"ppo": "runs/example/model.zip", "idm": "idm"}, "builtin", limit=25)
