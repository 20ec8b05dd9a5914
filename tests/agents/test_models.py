import copy
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, PPO, SAC, TD3
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

import olcl_gym
from olcl_gym.agents.adapters import as_policy
from olcl_gym.agents.models import load_model
from olcl_gym.agents.sb3 import DriveVecEnv, save_model
from olcl_gym.errors import SettingsError
from olcl_gym.sim.observe import SIZE

RELEASED = Path(__file__).parents[1] / "released" / "f5c491f"
SMALL = {"policy_kwargs": {"net_arch": [8]}, "seed": 0}
ON_POLICY = {"n_steps": 8, "batch_size": 16, **SMALL}
OFF_POLICY = {"buffer_size": 50, "learning_starts": 100, **SMALL}


def actions_of(spec, scenes, steps=3, **settings):
    """What a policy does in the first steps of two scenes, and what it saw."""
    policy = as_policy(spec)
    env = DriveVecEnv(2, scenes, **policy.env_settings | settings)
    env.seed(0)
    observation, state, seen, done = env.reset(), None, [], []
    policy.attach(env)
    for _ in range(steps):
        action, state = policy.predict(observation, state)
        seen.append(observation)
        done.append(action)
        observation = env.step(action)[0]
    return np.array(done), seen


def own_actions(model, seen):
    normalization, state, done = model.get_vec_normalize_env(), None, []
    for observation in seen:
        scaled = normalization.normalize_obs(observation) if normalization else observation
        action, state = model.predict(scaled, state, deterministic=True)
        done.append(action)
    return np.array(done)


def normalized(scenes, algorithm=PPO, observation="vector", callback=None, **arguments):
    env = VecNormalize(DriveVecEnv(2, scenes, observation=observation), **arguments)
    policy = "MultiInputPolicy" if observation == "dict" else "MlpPolicy"
    return algorithm(policy, env, **copy.deepcopy(ON_POLICY if algorithm is PPO else OFF_POLICY)).learn(
        16, callback
    )


@pytest.mark.parametrize(
    ("algorithm", "policy", "arguments", "action"),
    [
        (A2C, "MlpPolicy", {**SMALL, "use_sde": True}, "control"),
        (SAC, "MlpPolicy", {**OFF_POLICY, "use_sde": True}, "control"),
        (TD3, "MlpPolicy", OFF_POLICY, "control"),
        (TQC, "MlpPolicy", OFF_POLICY, "control"),
        (CrossQ, "MlpPolicy", OFF_POLICY, "control"),
        (QRDQN, "MlpPolicy", OFF_POLICY, "discrete"),
        (TRPO, "MlpPolicy", ON_POLICY, "control"),
        (MaskablePPO, "MlpPolicy", ON_POLICY, "discrete"),
        (RecurrentPPO, "MlpLstmPolicy", ON_POLICY, "control"),
        (ARS, "MlpPolicy", {**SMALL, "zero_policy": False}, "control"),
    ],
    ids=lambda value: value.__name__ if isinstance(value, type) else "",
)
def test_any_saved_algorithm_acts_as_it_does_itself(scenes, tmp_path, algorithm, policy, arguments, action):
    model = algorithm(policy, DriveVecEnv(2, scenes, action=action), **copy.deepcopy(arguments))
    model.save(tmp_path / "model")
    done, seen = actions_of(tmp_path / "model.zip", scenes)
    assert done.any() and np.array_equal(done, own_actions(model, seen))


def test_a_recurrent_model_drives_each_scene_as_if_alone(scenes):
    model = RecurrentPPO("MlpLstmPolicy", DriveVecEnv(1, scenes), **ON_POLICY | {"batch_size": 8})
    nn.init.normal_(model.policy.action_net.weight, std=0.1)
    together, alone = (
        olcl_gym.evaluate(
            model, scenes[:3], modes="nonreactive", metrics="ade", batch_size=size, progress=False
        )
        for size in (3, 1)
    )
    np.testing.assert_allclose(together.episodes["ade"], alone.episodes["ade"], rtol=1e-3)


@pytest.mark.parametrize(("algorithm", "observation"), [(PPO, "vector"), (SAC, "vector"), (PPO, "dict")])
def test_normalisation_is_used_or_missed_aloud(scenes, tmp_path, algorithm, observation):
    model = normalized(scenes, algorithm, observation)
    model.save(tmp_path / "stock")
    with pytest.raises(SettingsError, match=r"not beside it.*stock_vecnormalize\.pkl"):
        load_model(tmp_path / "stock")
    with pytest.raises(SettingsError, match="no statistics"):
        load_model(algorithm.load(tmp_path / "stock"))

    save_model(model, tmp_path / "elsewhere" / "whole")
    model.env.save(tmp_path / "stats.pkl")
    given = load_model(algorithm.load(tmp_path / "stock"), normalization=tmp_path / "stats.pkl")
    for spec in model, tmp_path / "stock", tmp_path / "elsewhere" / "whole.zip", given:
        done, seen = actions_of(spec, scenes)
        assert np.array_equal(done, own_actions(model, seen))
        assert not np.allclose(done[0], model.predict(seen[0], deterministic=True)[0], atol=1e-5)
    assert load_model(tmp_path / "stock").files == [tmp_path / "stock.zip", tmp_path / "stats.pkl"]


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_a_model_that_saw_plain_observations_gets_them(scenes, tmp_path, algorithm):
    normalized(scenes).env.save(tmp_path / "vecnormalize.pkl")
    model = normalized(scenes, algorithm, norm_obs=False)
    model.save(tmp_path / "model")
    done, seen = actions_of(tmp_path / "model", scenes)
    assert np.array_equal(done, own_actions(model, seen))


def test_each_model_in_a_folder_gets_its_own_statistics(scenes, tmp_path):
    model = normalized(scenes, callback=CheckpointCallback(4, tmp_path, save_vecnormalize=True))
    assert load_model(tmp_path / "rl_model_8_steps").files[1].name == "rl_model_vecnormalize_8_steps.pkl"
    for name in "ppo", "ppo_2":
        model.save(tmp_path / name)
    model.env.save(tmp_path / "ppo_2_stats.pkl")
    assert load_model(tmp_path / "ppo_2").files[1].name == "ppo_2_stats.pkl"
    with pytest.raises(SettingsError, match="not beside it"):
        load_model(tmp_path / "ppo")
    for name in "a.pkl", "b.pkl":
        model.env.save(tmp_path / name)
    with pytest.raises(SettingsError, match=r"one of a\.pkl, b\.pkl"):
        load_model(tmp_path / "ppo")


def test_a_saved_model_brings_its_settings_and_stays_an_sb3_file(scenes, tmp_path):
    settings = {"action": "trajectory", "observation": "vector", "plan_steps": 6, "plan_dt": 0.5}
    settings |= {"candidates": None, "headings": False, "rear_axle": True}
    model = PPO("MlpPolicy", DriveVecEnv(2, scenes, **settings), **ON_POLICY)
    save_model(model, tmp_path / "whole")
    assert as_policy(tmp_path / "whole").env_settings == as_policy(model).env_settings == settings
    with pytest.warns(UserWarning, match="plan_dt=0.1 is assumed"):
        as_policy(PPO.load(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"action": "discrete"}, "action='discrete'"), ({"observation": "dict"}, "observation='dict'")],
)
def test_an_env_that_does_not_fit_names_the_setting(scenes, settings, message):
    with pytest.raises(SettingsError, match=message):
        actions_of(PPO("MlpPolicy", DriveVecEnv(2, scenes), **ON_POLICY), scenes, **settings)


def test_an_env_with_other_plan_timing_is_refused(scenes):
    model = PPO("MlpPolicy", DriveVecEnv(2, scenes, action="trajectory", plan_dt=0.2), **ON_POLICY)
    with pytest.raises(SettingsError, match="plan_dt"):
        actions_of(model, scenes, plan_dt=0.1)


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda env: gym.make("CartPole-v1"), "observation"),
        (lambda env: gym.wrappers.FrameStackObservation(env, 2), "observation='vector'"),
        (gym.wrappers.NormalizeObservation, "NormalizeObservation"),
        (lambda env: gym.wrappers.RescaleAction(env, np.float32(0), np.float32(1)), "action='control'"),
    ],
)
def test_a_model_of_other_spaces_is_refused_before_driving(scenes, wrap, message):
    model = PPO("MlpPolicy", wrap(gym.make("olcl/Drive-v0", scenarios=scenes)), **SMALL)
    with pytest.raises(SettingsError, match=message):
        olcl_gym.evaluate(model, scenes, progress=False)


@pytest.mark.parametrize(
    ("observation", "wrap"),
    [
        ("vector", lambda env: VecFrameStack(env, 3)),
        ("vector", lambda env: VecNormalize(VecFrameStack(env, 3))),
        ("vector", lambda env: VecFrameStack(VecNormalize(env), 3)),
        ("dict", lambda env: VecNormalize(VecFrameStack(env, 2))),
        ("bev", lambda env: VecFrameStack(env, 2)),
    ],
    ids=["stacked", "then scaled", "scaled first", "dict", "bev"],
)
def test_a_model_under_frame_stacking_drives_as_in_its_own_env(scenes, tmp_path, observation, wrap):
    env = wrap(DriveVecEnv(1, scenes[0], observation=observation, terminate_on=(), metrics=["ade"]))
    policy = "MultiInputPolicy" if observation == "dict" else "MlpPolicy"
    model = PPO(policy, env, **copy.deepcopy(ON_POLICY) | {"batch_size": 8, "n_epochs": 1}).learn(8)
    nn.init.normal_(model.policy.action_net.weight, std=0.05)
    model.save(tmp_path / "stock")
    save_model(model, tmp_path / "whole")
    if (normalization := model.get_vec_normalize_env()) is not None:
        normalization.training = False
        with pytest.raises(SettingsError, match="VecNormalize"):
            load_model(tmp_path / "stock")
    seen, ended = env.reset(), [False]
    while not ended[0]:
        seen, _, ended, infos = env.step(model.predict(seen, deterministic=True)[0])

    saved = tmp_path / ("whole.zip" if normalization else "stock.zip")
    arguments = {"modes": "nonreactive", "metrics": "ade", "seeds": 2, "progress": False}
    episodes = olcl_gym.evaluate({"live": model, "saved": saved}, scenes[0], **arguments).episodes
    errors = episodes["ade"][episodes["policy"] != "log_replay"]
    assert errors.tolist() == pytest.approx([infos[0]["metrics"]["ade"]] * 4, rel=1e-4)


class EightPoses(nn.Module):
    def forward(self, observations):
        return torch.outer(5.0 * torch.arange(1, 9), torch.tensor([1.0, 0, 0])).expand(
            len(observations), 8, 3
        )


def test_a_module_that_plans_at_2_hz_is_told_to_declare_it(scenes):
    policies = {"undeclared": EightPoses(), "declared": as_policy(EightPoses(), plan_dt=0.5)}
    failed = olcl_gym.evaluate(policies, scenes[:2], modes="open_loop", metrics="ade", progress=False).failed
    assert failed["policy"].tolist() == ["undeclared"] * 2 and failed["error"].str.contains("plan_dt").all()


class Recurrent(nn.Module):
    def forward(self, observations, state=None):
        state = torch.zeros(len(observations), 1) if state is None else state + 0.1
        return state.expand(-1, 2), state


class Named(nn.Module):
    observation = "dict"

    def forward(self, observations):
        return torch.distributions.Normal(observations["ego"][:, :2] / 10, 1.0)


@pytest.mark.parametrize(
    ("layers", "settings"),
    [
        ((nn.Linear(SIZE, 2), nn.Dropout(), nn.BatchNorm1d(2)), {"action": "control"}),
        ((nn.Linear(SIZE, 91),), {"action": "discrete"}),
        (
            (nn.Linear(SIZE, 60), nn.Unflatten(1, (20, 3))),
            {"action": "trajectory", "plan_steps": 20, "headings": True},
        ),
    ],
)
def test_a_modules_output_tells_its_action(scenes, layers, settings):
    module = nn.Sequential(*layers).double()
    assert as_policy(module).env_settings == settings and as_policy(module).batched
    done, seen = actions_of(module, scenes, steps=1)
    assert module.training
    expected = module.eval()(torch.from_numpy(seen[0]).double()).detach().numpy()
    np.testing.assert_allclose(done[0], expected.argmax(1) if done.ndim == 2 else expected, atol=1e-6)


def test_modules_may_keep_state_take_dicts_and_return_distributions(scenes):
    np.testing.assert_allclose(actions_of(Recurrent(), scenes)[0][:, 0, 0], [0, 0.1, 0.2])
    done, seen = actions_of(Named(), scenes)
    np.testing.assert_allclose(done[0], seen[0]["ego"][:, :2] / 10)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = nn.Parameter(torch.tensor(0.1))
        self.total = 0 * self.step

    def forward(self, state):
        self.total = self.total + self.step
        return self.total.expand(len(state), 2)


class Resetting(Counting):
    def reset(self):
        self.total = 0.0


@pytest.mark.parametrize("kind", [Counting, Resetting])
def test_what_a_module_remembers_ends_with_its_episodes(scenes, kind):
    policy = as_policy(kind())
    for _ in range(2):
        np.testing.assert_allclose(actions_of(policy, scenes)[0][:, 0, 0], [0.1, 0.2, 0.3], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_files_load(scenes, tmp_path):
    module = nn.Linear(SIZE, 2)
    torch.jit.script(module).save(tmp_path / "net.pt")
    assert np.array_equal(actions_of(tmp_path / "net.pt", scenes)[0], actions_of(module, scenes)[0])


def test_what_is_no_model_gets_a_reason(tmp_path):
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04 and no more")
    torch.save(nn.Linear(SIZE, 2), tmp_path / "pickled.pt")
    torch.save(nn.Linear(SIZE, 2).state_dict(), tmp_path / "weights.pt")
    with zipfile.ZipFile(tmp_path / "hollow.zip", "w") as archive:
        archive.writestr("policy.pth", "")
    for spec, message in [
        (tmp_path / "cut.zip", "cut.zip is damaged"),
        (tmp_path / "hollow.zip", "Cannot load .*hollow.zip"),
        (tmp_path / "pickled.pt", "FILE.py:NAME"),
        (tmp_path / "weights.pt", "FILE.py:NAME"),
        (tmp_path, "holds no model.zip"),
        (nn.Linear(7, 2), "observation='vector'"),
        (nn.Linear(SIZE, 5), "fits no action"),
    ]:
        with pytest.raises(SettingsError, match=message):
            as_policy(spec)


@pytest.mark.parametrize("name", ["ppo/model.zip", "normalized.zip", "bc/model.pt", "script.pt"])
def test_a_cut_or_garbled_model_is_called_damaged(tmp_path, name):
    whole, file = (RELEASED / name).read_bytes(), tmp_path / Path(name).name
    middle = len(whole) // 2
    garbled = (
        whole[:middle] + bytes(byte ^ 0xFF for byte in whole[middle : middle + 300]) + whole[middle + 300 :]
    )
    for content in garbled, whole[:-1], *(whole[: len(whole) * part // 20] for part in range(20)):
        file.write_bytes(content)
        with pytest.raises(SettingsError, match=f"{file.name} is damaged"):
            as_policy(file)


def test_cut_statistics_are_called_damaged(scenes, tmp_path):
    model, file = normalized(scenes), tmp_path / "stats.pkl"
    model.save(tmp_path / "model")
    model.env.save(file)
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(SettingsError, match=r"stats\.pkl are damaged"):
        as_policy(tmp_path / "model.zip")


def test_without_torch_the_error_says_what_to_install_and_demonstrations_still_work(tmp_path):
    code = (
        "import sys; sys.modules['torch'] = None\n"
        "from olcl_gym.agents.training import Training, demonstrations, train\n"
        "print(len(demonstrations('builtin:train:1')))\n"
        "train(Training(), 'run')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout == "80\n" and "pip install '.[train]'" in done.stderr
