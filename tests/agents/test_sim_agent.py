import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from olcl_gym.agents.adapters import as_policy
from olcl_gym.agents.planner.losses import sim_agent_losses
from olcl_gym.agents.planner.sim_agent import SimAgentNetwork
from olcl_gym.agents.planner.wayfinding import LEFT, RIGHT, STRAIGHT, shown_preferences
from olcl_gym.agents.rollout import drive_to_end, seed_everything
from olcl_gym.agents.training import Training, demonstrations, run, train
from olcl_gym.agents.training.targets import Targets
from olcl_gym.backends.multi import MultiBackend
from olcl_gym.engine.casts import cast_of
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.factory import make_simulator
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import Feature, FeatureKind, Light, LightState, Track
from olcl_gym.sim.prepare import prepare
from tests.helpers import TIME, along_x, scene


def way(metres, side):
    """Along x to a fork at 20 m, and then straight on, or round a bend of 25 m to one side."""
    angle = np.clip(metres - 20, 0, 25 * np.pi / 2) / 25
    if not side:
        return np.column_stack([metres, 0 * metres])
    beyond = np.maximum(metres - 20 - 25 * np.pi / 2, 0)
    return np.column_stack(
        [np.minimum(metres, 20) + 25 * np.sin(angle), side * (25 - 25 * np.cos(angle) + beyond)]
    )


def fork(side):
    """The log and the route go to this side. The left branch has a red light, and the right one a sign."""
    lanes = [Feature(FeatureKind.LANE_STREET, way(np.linspace(20, 90, 71), each)) for each in (1, 0, -1)]
    lanes += [Feature(FeatureKind.LANE_STREET, [(-30, 0), (20, 0)], leads_to=[0, 1, 2], speed_limit=9.0)]
    light = Light(0, (20, 0), [LightState.STOP] * 91)
    ego, route = Track(way(8 * TIME, side)), way(np.arange(-30, 200.0), side)
    return scene(Track.straight(-20, 0, 8), ego=ego, features=lanes, lights=[light], route=route)


def drives(network, scenarios, deterministic=False):
    seed_everything(0)
    policy = as_policy(network)
    simulator = make_simulator(Settings(terminate_on=(), **policy.env_settings), len(scenarios))
    return list(drive_to_end(simulator, policy, list(map(prepare, scenarios)), 0, deterministic))


def example_at(network, scenario, step):
    (batch,) = demonstrations(scenario, stream=True, start_step=step, others=8, **network.env_settings)
    return torch.utils._pytree.tree_map(lambda part: part[batch["step"] == step], batch)


@pytest.mark.parametrize(("preference", "side"), [(LEFT, 1), (STRAIGHT, 0), (RIGHT, -1)])
def test_its_own_way_takes_the_preferred_lane_at_a_fork(preference, side):
    network = SimAgentNetwork(route_line=False, width=8)
    view = network.with_way(example_at(network, fork(0), 10)["observation"], np.array([preference]))
    np.testing.assert_allclose(view["route"][0, :, :2], way(3.0 * np.arange(40), side), atol=0.2)
    assert view["route_speed_limits"][0, [0, 6, 7]].tolist() == [9, 9, 0]
    assert view["stops_mask"].item() == (side == 1) and view["stops"][0, 0, 0] == pytest.approx(
        20 * (side == 1)
    )

    turning = example_at(network, fork(side), 10)
    assert shown_preferences(turning["observation"], turning["action"][:, 0]) == [preference]


def test_without_a_route_neither_the_route_nor_the_log_changes_its_drives():
    for route_line in False, True:
        torch.manual_seed(0)
        network = SimAgentNetwork(route_line, width=8).requires_grad_(False)
        network.head.weight *= 3
        left, right = (
            np.array([each.ego["y"] for each in drives(network, [fork(side)] * 8)]) for side in (1, -1)
        )
        assert np.allclose(left, right, atol=1e-3) != route_line


def test_rollouts_spread_over_the_forks_unless_it_is_deterministic():
    network = SimAgentNetwork(route_line=False, width=8)
    ends = [each.ego["y"][-1] for each in drives(network, [fork(0)] * 24)]
    assert set(np.sign(np.round(np.array(ends) / 20)).tolist()) == {-1, 0, 1} and len(set(ends)) == 24
    ends = [each.ego["y"][-1] for each in drives(network, [fork(1)] * 3, deterministic=True)]
    assert np.ptp(ends) < 1e-3 and abs(ends[0]) < 1


def test_tuning_sees_where_the_others_drove_and_not_their_logs():
    settings = Settings(observation="scene", plan_steps=4, plan_dt=1.0, terminate_on=())
    simulator = make_simulator(settings, 2, MultiBackend)
    cast = cast_of(prepare(scene(along_x(30 + 12 * TIME + TIME**2))))
    simulator.backend.seat_in_order([cast])
    drive_to_end(simulator, as_policy("constant_velocity"), cast.scenes, 0)
    futures = Targets(simulator, 2).driven_futures(
        np.array([0, 0]), np.array([10, 70]), np.array([[1, -1]] * 2)
    )
    np.testing.assert_allclose(futures["others"][0, 0, :, 0], [42, 54, 66, 78], atol=0.05)
    assert futures["others_mask"].sum(axis=2).tolist() == [[4, 0], [2, 0]]


@pytest.mark.parametrize("advantage", [1.0, -1.0])
def test_tuning_makes_a_rewarded_draw_likelier(advantage):
    network = SimAgentNetwork(width=8).eval()
    example = torch.utils._pytree.tree_map(torch.as_tensor, example_at(network, fork(0), 10))
    example |= {"choice": torch.tensor([2]), "advantage": torch.tensor([advantage])}
    before = network.plan(example["observation"])
    sim_agent_losses(before, example)["policy_gradient"].backward()
    torch.optim.SGD(network.parameters(), 1e-3).step()
    change = network.plan(example["observation"]).scores.softmax(1) - before.scores.softmax(1)
    assert np.sign(change[0, 2].item()) == advantage


@pytest.mark.parametrize("route_line", [True, False])
def test_it_is_cloned_and_then_tuned(scenes, tmp_path, monkeypatch, route_line):
    monkeypatch.setattr(run, "CHECKPOINT_COUNT", 2)
    monkeypatch.setattr("olcl_gym.agents.training.cloning.LOG_EVERY", 1)
    small = {"batch_size": 32, "width": 8}
    training = Training("sim-agent", scenes[:3], 1, steps=256, route_line=route_line, hyperparameters=small)
    trained = train(training, tmp_path, video=False, progress=False)
    curves = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    tuning = curves.Scalars("train/policy_gradient")
    assert [each.step for each in tuning] == [160, 192, 224, 256] and any(each.value for each in tuning)
    for file in trained.model, tmp_path / "checkpoints" / "128.pt":
        assert bool(as_policy(file).env_settings["observation"].route_points) == route_line


@pytest.mark.parametrize("reward", ["progress", {"colision": -1}, {"ade": "much"}, {"miss_rate": -1}])
def test_a_reward_that_is_no_weights_of_metrics_is_refused(scenes, tmp_path, reward):
    with pytest.raises(SettingsError, match=r"weight|no number"):
        train(Training("sim-agent", scenes, 1, reward=reward), tmp_path)
