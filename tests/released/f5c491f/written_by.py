"""Write this folder's files. Run it only with commit f5c491f installed, from the folder to fill.

They stand for what users stored with that release, and come from built-in scenes only.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import olcl_gym
from olcl_gym.agents.adapters import as_policy, policy
from olcl_gym.agents.sb3 import DriveVecEnv, save_model
from olcl_gym.agents.training import Training, train
from olcl_gym.scenarios import open_scenarios, pack_scenarios

SCENES = "builtin:test:12"
MODELS = ("ppo", "sac", "dqn", "bc", "normalized.zip", "script.pt")


def weave(observation):
    return [0.1, 0.05 * observation[26] - 0.02 * observation[5]]


@policy(action="trajectory", plan_steps=8, plan_dt=0.5)
def cruise(observation):
    return np.array([(5.0 * observation[0] * pose, 0.1 * pose, 0.0) for pose in range(1, 9)])


def slower(view):
    moved = view.logged
    moved["x"] -= 0.01 * (view.step - 9)
    return moved


def write_runs():
    own = {"weave": weave, "cruise": cruise}
    baselines = {name: name for name in ("constant_velocity", "brake", "ego_status", "idm", "pdm")}
    pack_scenarios(SCENES, "scenes.olcl")
    common = {"report": False, "progress": False, "workers": 1}
    runs = {
        "run-faithful": olcl_gym.evaluate(baselines | own, SCENES, out="run-faithful", **common),
        "run-idm": olcl_gym.evaluate(
            {"idm": "idm", "pdm": "pdm", "weave": weave},
            SCENES,
            modes="reactive",
            traffic="idm",
            out="run-idm",
            **common,
        ),
        "run-stopping": olcl_gym.evaluate(
            {"constant_velocity": "constant_velocity", "idm": "idm", "weave": weave},
            "scenes.olcl",
            modes="nonreactive,reactive",
            stop_on_failure=True,
            start_noise=(0.5, 0.05, 1.0),
            seeds=2,
            limit=8,
            out="run-stopping",
            **common,
        ),
        "run-own-traffic": olcl_gym.evaluate(
            {"weave": weave},
            [open_scenarios(SCENES)[index] for index in range(2)],
            modes="reactive",
            traffic=slower,
            out="run-own-traffic",
            **common,
        ),
    }
    ends = {}
    for name, results in runs.items():
        assert results.ok
        keys = results.episodes[["policy", "mode", "scenario_id", "seed"]].itertuples(index=False)
        ends[name] = [summary(results.drive(*key)) for key in keys]
    return ends


def summary(drive):
    """The last step, where the ego ends, and the count and mean place of all the others' states."""
    others = drive.states[: drive.frame_starts[drive.last_step + 1]]
    places = [others[axis].sum(dtype=float) / max(len(others), 1) for axis in "xy"]
    return [drive.last_step, drive.ego["x"][-1], drive.ego["y"][-1], len(others), *places]


def write_models():
    narrow = {"hyperparameters": {"policy_kwargs": {"net_arch": [32]}}}
    small = {"ppo": 40_000, "sac": 6_000, "dqn": 6_000, "bc": 40_000}
    for algorithm, steps in small.items():
        more = {"hyperparameters": {"width": 32}} if algorithm == "bc" else {"envs": 32} | narrow
        train(Training(algorithm, "builtin:train:20", 4, steps=steps, **more), algorithm, video=False)
        for checkpoint in sorted(Path(algorithm, "checkpoints").iterdir())[algorithm == "bc" :]:
            checkpoint.unlink()  # to keep the repository small
    env = VecNormalize(DriveVecEnv(4, "builtin:train:4"))
    model = PPO("MlpPolicy", env, n_steps=32, seed=0, policy_kwargs={"net_arch": [8]})
    save_model(model.learn(256), "normalized.zip")
    torch.manual_seed(0)
    torch.jit.script(torch.nn.Linear(538, 2)).save("script.pt")
    observations, actions = gym.make_vec("olcl/Drive-v0", 8).reset(seed=0)[0], {}
    for name in MODELS:
        model = as_policy(name)
        model.attach(gym.make_vec("olcl/Drive-v0", 8, **model.env_settings))
        actions[name] = model.predict(observations)[0]
    return actions | {"observations": observations}


if __name__ == "__main__":
    np.savez_compressed("expected.npz", **write_runs(), **write_models())
    for lock in Path().rglob(".lock"):
        lock.unlink()
