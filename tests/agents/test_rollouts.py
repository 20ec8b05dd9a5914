"""In open loop, a control policy's plan is what it would drive in a forecast from the present."""

import dataclasses
import threading

import numpy as np
import pytest

from olcl_gym.agents.adapters import as_policy
from olcl_gym.agents.idm import IDMPlanner, _plan_all
from olcl_gym.agents.policy import Planner, Policy
from olcl_gym.agents.rollout import Failure, drive_to_end, first_plans, seed_everything
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.actions import CONTROL_SCALE
from olcl_gym.envs.factory import make_simulator
from olcl_gym.eval.results import traces
from olcl_gym.metrics import measure, select
from olcl_gym.scenarios import Light, LightState, Track, open_scenarios
from olcl_gym.sim.observe import SLICES
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.vehicle import track_plan
from tests.helpers import TIME, along_x, scene

METRICS = select(["ade", "failure", "action_error", "nuplan_ols", "pdms"])


def drives(policy, scenarios, mode="open_loop", rollouts=True, **declared):
    policy = as_policy(policy, **declared)
    simulator = make_simulator(Settings(mode=mode, terminate_on=(), **policy.env_settings), len(scenarios))
    return list(drive_to_end(simulator, policy, list(map(prepare, scenarios)), 0, rollouts=rollouts))


def feedback(observation):
    """Steer at the route, and keep 8 m/s unless something is in the lane ahead or the light is red."""
    speed, route = 10 * observation[0], 20 * observation[SLICES["route"]].reshape(-1, 2)
    x, y = route[2 if speed < 8 else 4]
    others, light = observation[SLICES["objects"]].reshape(16, -1), observation[SLICES["light"]]
    in_lane = (others[:, 0] > 0) & (others[:, 1] > 0) & (np.abs(others[:, 2]) < 0.09)
    gap = 20 * min([*others[in_lane, 1], light[1] if light[2] else 5])
    wanted = min(8.0, np.sqrt(3 * max(gap - 8, 0)))
    return np.array([2 * (wanted - speed), 2 * y / (x * x + y * y + 1e-3)], np.float32) / CONTROL_SCALE


class Counting:
    """Accelerates in its first second, and remembers that by counting its calls."""

    def __init__(self):
        self.calls = 0

    def __call__(self, observation):
        self.calls += 1
        return np.array([0.5 if self.calls <= 10 else 0.0, 0.0])


class CountingInState:
    batched = True

    def predict(self, observation, state, episode_start):
        state = np.zeros(len(observation)) if state is None else state
        state += 1  # in place, so a fork must not share it
        return np.column_stack([0.5 * (state <= 10), 0 * state]), state


class CountingPolicy(Policy):
    def __init__(self):
        self.calls = []

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        self.calls.append(None)
        return np.tile([0.5 if len(self.calls) <= 10 else 0.0, 0.0], (len(observation), 1)), None


class CommandingIDM(Planner):
    """`idm`, with each plan turned into the command that the env's tracker would give."""

    env_settings = {"action": "control", "observation": "none"}  # noqa: RUF012

    def act(self, simulator):
        plans, world = np.zeros((simulator.num_envs, 80, 3), np.float32), simulator.world
        _plan_all(world, plans)
        ego = world.ego[np.arange(len(plans)), world.envs["step"]]
        speeds = np.hypot(ego["vx"], ego["vy"]).tolist()
        return np.array(list(map(track_plan, plans, speeds))) / CONTROL_SCALE


def test_where_the_forecast_comes_true_the_first_plan_is_the_closed_loop_drive():
    scenario = scene(Track.straight(30, 0, 3), ego=Track.straight(0, 1.0, 10))
    (opened,), (closed,) = drives(feedback, [scenario]), drives(feedback, [scenario], "nonreactive")
    assert opened.plan_source == opened.plans.source == "rollout" and closed.plan_source == "control"
    for name in "x", "y", "heading":
        np.testing.assert_allclose(opened.plans.states[name][0, 11:], closed.ego[name][11:], atol=2e-3)
    assert opened.plans.lengths.tolist() == list(range(80, 0, -5))
    np.testing.assert_array_equal(opened.ego, opened.scene.log)


def test_a_steady_correction_no_longer_adds_up_to_a_failure():
    beside = [scene(ego=Track.straight(0, 2.0, 8))]
    rolled, traced = (measure(drives(feedback, beside, rollouts=on)[0], METRICS) for on in (True, False))
    assert traced["failure"] == 1 and rolled["failure"] == 0
    assert (
        rolled["ade"] < 2 < traced["ade"] and rolled["pdms"] > traced["pdms"] and rolled["nuplan_ols"] > 0.5
    )
    assert rolled["action_error"] == traced["action_error"] > 0


def test_a_rollout_does_not_excuse_bad_driving():
    for bad, scenario in (
        (lambda _: [0.0, 0.0], scene(along_x(30 + 0 * TIME))),
        (lambda _: [0.0, 0.1], scene()),
    ):
        assert measure(drives(bad, [scenario])[0], METRICS)["failure"] == 1


@pytest.mark.parametrize("observation", ["vector", "bev"])
def test_changing_the_later_log_changes_no_earlier_plan(observation):
    def variant(later):
        after = np.maximum(TIME - 2, 0) * later  # s since step 30
        appears = Track.straight(45, 0, 0)
        appears = dataclasses.replace(appears, valid=after > 0) if later else Track.straight(900, 90, 0)
        states = np.where(after > 0, LightState.STOP, LightState.GO)
        return scene(
            along_x(25 + 8 * TIME - after**2),
            appears,
            ego=along_x(10 * TIME - after**2, 0.3 * after**2),
            lights=[Light(0, (70, 0), states)],
        )

    def by_picture(image):
        return np.array([np.sin(float(image.sum())), 0.0]) / 4

    policy = feedback if observation == "vector" else by_picture
    same, changed = (drives(policy, [variant(later)], observation=observation)[0] for later in (False, True))
    before = same.plans.starts < 30
    np.testing.assert_array_equal(same.planned[before], changed.planned[before])
    assert np.abs(same.planned[~before] - changed.planned[~before]).max() > 1


@pytest.mark.parametrize("make", [Counting, CountingInState, CountingPolicy])
def test_a_policy_with_memory_is_forked(make):
    (drive,) = drives(make(), [scene()])
    np.testing.assert_array_equal(drive.commands[10:, 0], 3.0 * (np.arange(80) < 10))
    # The plans from 0, 0.5 and 1 s still have 1, 0.5 and 0 s of acceleration at 3 m/s² ahead of them.
    gains = [1.5 * left**2 + 3 * left * (4 - left) for left in (1.0, 0.5, 0.0)]
    np.testing.assert_allclose(drive.planned[:3, 39, 0], np.add(40, gains), atol=1e-3)


def test_a_policy_that_cannot_be_forked_has_its_commands_traced():
    calls = []

    def remembers_outside(observation, episode_start):
        calls[:] = [] if episode_start[0] else [*calls, None]
        return np.array([0.5 if len(calls) < 10 else 0.0, 0.0])

    class Locked(Counting):
        def reset(self):
            self.calls, self.lock = 0, threading.Lock()

    for policy, reason in (remembers_outside, "share some state"), (Locked(), "cannot be copied"):
        with pytest.warns(UserWarning, match=reason):
            (drive,) = drives(policy, [scene()])
        assert drive.plan_source == "control"
        np.testing.assert_array_equal(drive.commands[10:, 0], 3.0 * (np.arange(80) < 10))


def test_rolling_out_leaves_a_sampling_policy_the_same_draws():
    def commands(rollouts):
        seed_everything(1)
        return drives(lambda _: np.random.uniform(-0.1, 0.1, 2), [scene()], rollouts=rollouts)[0]

    assert commands(True).plan_source == "rollout"
    np.testing.assert_array_equal(commands(True).commands, commands(False).commands)


def test_a_policy_that_breaks_off_the_log_fails_its_episode():
    def brittle(observation):
        return np.array([1.0 if observation[0] < 1.5 else np.nan, 0.0])

    with pytest.raises(Failure, match="NaN"):
        drives(brittle, [scene()])


def test_plans_depend_on_neither_the_batch_nor_the_lengths_of_its_scenes():
    short = scene(ego=along_x(7 * TIME[:43]), id="short")
    scenarios = [short, *open_scenarios("builtin")[:2]]
    for together, scenario in zip(drives(feedback, scenarios), scenarios, strict=True):
        np.testing.assert_array_equal(together.planned, drives(feedback, [scenario])[0].planned)


def test_a_trace_keeps_rolled_out_plans():
    (drive,) = drives(feedback, [scene(Track.straight(30, 0, 3))])
    again = traces.replay(traces.record(drive), drive.scenario)
    assert again.plan_source == "rollout" and measure(again, METRICS) == measure(drive, METRICS)


def test_first_plans_of_either_kind():
    for name, distance in ("brake", 50 / 3), ("route_follower", 40):
        policy = as_policy(name)
        simulator = make_simulator(Settings(mode="open_loop", **policy.env_settings), 3)
        plans = first_plans(simulator, policy, [prepare(scene())] * 2, 0, 40)
        assert plans.shape == (2, 40, 3) and plans[:, -1, 0] == pytest.approx(distance, abs=0.02)


def test_idm_scores_alike_with_plans_and_with_commands(real_set):
    scenarios = list(open_scenarios(real_set)[:30])
    planned, commanded = (
        np.mean([list(measure(drive, METRICS[:2]).values()) for drive in drives(policy, scenarios)], axis=0)
        for policy in (IDMPlanner(), CommandingIDM())
    )
    np.testing.assert_allclose(commanded, planned, rtol=0.15, atol=0.07)
