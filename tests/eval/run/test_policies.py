import random
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from pandas.testing import assert_frame_equal

from olcl_gym.agents.adapters import as_policy, policy
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import Track, make_scenario
from olcl_gym.sim.observe import SPEED_SCALE
from tests.eval.run.samples import noisy, noisy_batch, road, roads, rows, run

BRAKE = np.array([-0.5, 0.0], np.float32)


class Predictor:
    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return BRAKE, state


class BarePredictor:
    def predict(self, observation):
        return BRAKE


class BatchPredictor:
    def predict(self, observations, **_):
        return np.tile(BRAKE, (len(observations[:, 0]), 1)), None


BRAKERS = {
    "array": lambda observation: BRAKE,
    "calls it state": lambda state: BRAKE,
    "optional observation": lambda o=None: BRAKE,
    "optional, and used": lambda o=None: BRAKE * (o.ndim == 1),
    "factory with an option": lambda device="cpu": Predictor(),
    "factory with None": lambda checkpoint=None: Predictor(),
    "two numbers": lambda observation: (-0.5, 0.0),
    "list": lambda observation: [-0.5, 0],
    "batch, undeclared": lambda observations: np.tile(BRAKE, (len(observations), 1)),
    "batch": as_policy(lambda observations: np.tile(BRAKE, (len(observations), 1)), batched=True),
    "object": Predictor(),
    "bare": BarePredictor(),
    "batch object": BatchPredictor(),
    "method": Predictor().predict,
    "class": Predictor,
    "factory": lambda: Predictor(),
    "import": "tests.eval.run.test_policies:Predictor",
    "dict": as_policy(lambda observation: BRAKE * bool(observation.keys()), observation="dict"),
}


@pytest.mark.parametrize("name", BRAKERS)
def test_every_form_of_policy_drives_like_the_baseline(name):
    results = run({name: BRAKERS[name], "brake": "brake"}, roads(2))
    assert results.ok
    assert_frame_equal(rows(results, name), rows(results, "brake"))


def test_torch_modules_and_tensors_drive_as_they_would_in_a_loop():
    torch = pytest.importorskip("torch")
    brake = torch.tensor(BRAKE, requires_grad=True)

    class Predicts(torch.nn.Module):
        def forward(self, observations):
            return observations[:, :2] * 0

        def predict(self, observation, state=None):
            return brake, state

    policies = {"predict": Predicts(), "scalars": lambda _: (brake[0], brake[1])}
    results = run(policies | {"brake": "brake"}, road(0))
    for name in policies:
        assert_frame_equal(rows(results, name), rows(results, "brake"))


def test_an_sb3_models_predict_method_keeps_its_normalisation():
    sb3 = pytest.importorskip("stable_baselines3")
    wrappers = sb3.common.vec_env
    env = wrappers.VecNormalize(wrappers.DummyVecEnv([lambda: gym.make("olcl/Drive-v0", scenarios=road(0))]))
    env.obs_rms.mean += 3
    model = sb3.PPO("MlpPolicy", env, seed=0)
    results = run({"model": model, "method": model.predict, "raw": lambda obs: model.predict(obs)}, road(0))
    assert_frame_equal(rows(results, "method"), rows(results, "model"))
    assert not rows(results, "raw")["ade"].equals(rows(results, "model")["ade"])


def test_a_function_of_one_observation_is_never_handed_a_batch():
    # With two scenes, the first two rows of a batch's first column would pass for actions.
    seen = []
    run(lambda observation: seen.append(observation.ndim) or BRAKE, roads(2))
    assert set(seen) == {1} and len(seen) >= 2 * 3 * 80


class Counter:
    """Brakes from its twentieth call, and cannot be told to start over."""

    calls = 0

    def __call__(self, observation):
        self.calls += 1
        return BRAKE * (self.calls > 20)


class ResetCounter(Counter):
    def reset(self):
        self.calls = 0


class StartCounter(Counter):
    def predict(self, observation, episode_start):
        self.calls *= not episode_start[0]
        return self(observation), None


class StateCounter:
    def predict(self, observation, state=None):
        return BRAKE * ((state or 0) >= 20), (state or 0) + 1


@policy(batched=True)
class BatchCounter:
    def predict(self, observations, state=None, episode_start=None):
        calls = np.where(episode_start, 0, state if state is not None else 0)
        return BRAKE * (calls[:, None] >= 20), calls + 1


@pytest.mark.parametrize("kind", [Counter, ResetCounter, StartCounter, StateCounter, BatchCounter])
def test_state_starts_afresh_in_every_episode(kind):
    results = run({"counter": kind()}, roads(3), modes="nonreactive,reactive")
    speeds = np.repeat([5.0, 6.0, 7.0], 2)
    np.testing.assert_allclose(rows(results, "counter")["distance"], 2 * speeds + speeds**2 / 6, atol=0.05)


def test_an_object_that_can_be_neither_reset_nor_copied_is_pointed_out():
    counter = Counter()
    counter.lock = threading.Lock()
    with pytest.warns(UserWarning, match=r"Give it a reset\(\)"):
        assert run(counter, road(0)).ok


class OwnGenerator:
    def __init__(self):
        self.rng = np.random.default_rng()

    def __call__(self, observations):
        return self.rng.normal(0, 0.01, (*observations.shape[:-1], 2))


RANDOM = {
    "numpy": noisy,
    "batch": noisy_batch,
    "python": lambda observation: (-random.random(), 0),
    "own": OwnGenerator,
    "own, batch": lambda: as_policy(OwnGenerator(), batched=True),
}


def test_random_policies_depend_on_the_seed_and_scene_alone():
    together = run(RANDOM, roads(3), seeds=2, modes="reactive", start_noise=(0.5, 0, 0))
    apart = run(RANDOM, roads(3)[::-1], seeds=[1], modes="reactive", start_noise=(0.5, 0, 0), batch_size=1)
    for name in ["log_replay", *RANDOM]:
        table = rows(together, name)
        assert table["ade"].nunique() == 6
        assert_frame_equal(table[table["seed"] == 1][::-1].reset_index(drop=True), rows(apart, name))


def test_the_callers_random_state_is_left_alone():
    np.random.seed(1)
    run(noisy, road(0))
    assert np.random.rand() == np.random.RandomState(1).rand()


def test_each_policy_brings_its_own_kinds():
    class Spaces:
        action_space = spaces.Discrete(91)

        def predict(self, observation):
            return np.int64(1 * 13 + 6), None  # -3 m/s², straight on

    @policy(action="trajectory", plan_steps=8, plan_dt=0.5)
    def cruise(observation):
        return [(2.5 * pose, 0, 0) for pose in range(1, 9)]

    results = run([Spaces(), cruise, "brake"], road(0))
    np.testing.assert_allclose(rows(results, "Spaces")["ade"], rows(results, "brake")["ade"])
    assert rows(results, "cruise")["ade"].max() < 0.01
    assert set(rows(results, "cruise")["plan_source"]) == {"trajectory"}
    assert set(rows(results, "Spaces")["plan_source"]) == {"rollout", "control"}


def planner(seconds, acceleration=0.0, poses=8, noise=0.0, **declared):
    """Plans straight on from the ego's speed, with this many seconds between poses."""
    times = seconds * np.arange(1, poses + 1)

    def plan(observation):
        ahead = observation["ego"][0] * SPEED_SCALE * times + 0.5 * acceleration * times**2
        return np.outer(ahead, [1, 0, 0]) + np.random.uniform(-noise, noise, (poses, 3)) * [1, 1, 0]

    return as_policy(plan, action="trajectory", observation="dict", plan_steps=poses, **declared)


def test_plans_at_another_rate_than_10_hz_must_say_so():
    parked = make_scenario("parked", Track.straight(0, 0, 0))
    scenes, arguments = [road(0), road(9), parked], {"modes": "open_loop,nonreactive", "metrics": "ade"}
    wrong = {"2 Hz": planner(0.5, 1.0), "2 Hz, long": planner(0.5, 1.0, 40), "5 Hz": planner(0.2, 2.0, 40)}
    failed = run(wrong, scenes, **arguments).failed
    assert len(failed) == 3 * 3 * 2 and set(failed["status"]) == {"invalid_action"}
    assert failed["error"].str.contains("plan_dt=0.5").all()
    honest = {
        "steady": planner(0.1),
        "flat out": planner(0.1, 6.0, 80),
        "noisy": planner(0.1, 1.0, noise=0.6),
        "stops": planner(0.0),
        "declared": planner(0.5, 1.0, plan_dt=0.5),
        "declared, and too fast": planner(0.5, 1.0, plan_dt=0.1),
    }
    assert run(honest, scenes, **arguments).ok


def test_a_sparse_plan_is_caught_once_the_ego_moves_off():
    seconds = np.maximum(0.1 * np.arange(91) - 3, 0)
    leaving = make_scenario("leaving", Track(np.outer(seconds**2, [1, 0]), heading=0.0))
    (error,) = run(planner(0.5), leaving, modes="open_loop", metrics="ade").failed["error"]
    assert "plan_dt" in error


def test_spaces_that_do_not_fit_are_refused():
    model = Predictor()
    model.observation_space = spaces.Box(-1, 1, (7,))
    with pytest.raises(SettingsError, match=r"observation_space is \(7,\), but observation='vector'"):
        run(model, road(0))


@pytest.mark.parametrize("make", [gym.make, lambda *a, **k: gym.make_vec(*a, num_envs=2, **k)])
def test_an_adapted_policy_drives_an_env(make):
    env = make("olcl/Drive-v0", scenarios=road(0))
    adapted, state = as_policy(ResetCounter()).attach(env), None
    observation, _ = env.reset(seed=0)
    for step in range(25):
        action, state = adapted.predict(observation, state)
        assert action.shape == env.action_space.shape
        assert (action == BRAKE * (step >= 20)).all()
        observation, *_ = env.step(action)


def test_modules_and_files_are_found_from_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my code").mkdir()
    for file in "here_policy.py", "my code/there_policy.py", "my code/json.py":
        (tmp_path / file).write_text("def act(obs):\n    return -0.5, 0.0\n")
    assert run(["here_policy:act", "my code/there_policy.py:act"], road(0)).ok
    with pytest.raises(SettingsError, match="already called json"):
        as_policy("my code/json.py:act")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("imd", "no such file.*idm"),
        ("runs/missing.zip", "no such file"),
        ("no_such_module:act", "No module named 'no_such_module'"),
        ("json:nothing", "no attribute 'nothing'"),
        ("mine.py", "mine.py:NAME"),
        ("uniad:weights.pth", "needs cameras"),
        (3, "has a predict method"),
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda path="no such weights": open(path), "Making the policy.*no such weights"),
        (lambda: None, "returns no policy"),
    ],
)
def test_what_is_no_policy_is_explained(spec, message):
    with pytest.raises(SettingsError, match=message):
        as_policy(spec)
