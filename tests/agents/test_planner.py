import dataclasses

import numpy as np
import pytest
import torch

import olcl_gym
from olcl_gym.agents.adapters import as_policy
from olcl_gym.agents.networks import network_bytes
from olcl_gym.agents.planner.losses import planner_losses
from olcl_gym.agents.planner.mirror import mirror_example
from olcl_gym.agents.planner.network import PLAN_DT, PlannerNetwork
from olcl_gym.agents.training import Training, demonstrations, run, train
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import Feature, FeatureKind, Track
from tests.helpers import TIME, along_x, scene


def examples(network, scenarios, **arguments):
    data = demonstrations(scenarios, stream=True, others=8, **arguments, **network.env_settings)
    return next(iter(torch.utils.data.DataLoader(data, batch_size=None)))


def wild(**arguments):
    """An untrained planner whose outputs are far from zero."""
    torch.manual_seed(0)
    network = PlannerNetwork(width=16, **arguments).eval().requires_grad_(False)
    network.head.weight *= 20
    return network


def test_any_weights_give_plans_that_start_from_the_ego_and_neither_slide_nor_reverse(scenes):
    network = wild()
    view = examples(network, scenes, perturbed=1)["observation"]
    poses = network(view)[..., :3].numpy()
    moves = np.diff(poses, axis=2, prepend=np.zeros_like(poses[:, :, :1]))
    middle = poses[..., 2] - moves[..., 2] / 2
    forward = moves[..., 0] * np.cos(middle) + moves[..., 1] * np.sin(middle)
    assert abs(moves[..., 1] * np.cos(middle) - moves[..., 0] * np.sin(middle)).max() < 1e-3
    assert forward.min() > -1e-4 and abs(moves[..., 2][forward < 1e-6]).max() < 1e-4
    first_acceleration = 2 * (forward[:, :, 0] / PLAN_DT - view["ego"][:, :1].numpy()) / PLAN_DT
    assert -6.01 < first_acceleration.min() < -1 and 1 < first_acceleration.max() < 2.41


@pytest.mark.parametrize(
    ("switch", "hidden"),
    [
        ("ego_state", lambda view: [view["ego"][:, :5], view["ego_history"]]),
        ("history", lambda view: [view["ego_history"][:, :-1], view["objects"][:, :, :-1]]),
    ],
)
def test_a_switch_hides_what_it_names(scenes, switch, hidden):
    for sees in True, False:
        network = wild(**{switch: sees})
        view = examples(network, scenes[:2])["observation"]
        before = network(view)
        for part in hidden(view):
            part += 1
        assert torch.equal(before, network(view)) != sees


def test_without_the_route_line_the_route_within_a_lane_changes_nothing():
    def plans(route_line, left):
        network = wild(route_line=route_line)
        return network(examples(network, scene(route=[(-50, left), (600, left)]))["observation"])

    assert torch.equal(plans(False, 0.0), plans(False, 0.5))
    assert not torch.allclose(plans(True, 0.0), plans(True, 0.5), atol=0.1)


def test_a_mirrored_example_is_that_of_the_mirrored_scene():
    def bend(side):
        def arc(metres, radius=40.0):
            return np.column_stack([radius * np.sin(metres / 40), side * (40 - radius * np.cos(metres / 40))])

        lane, cone = arc(np.arange(-30, 110.0)), Track.straight(20, side * 9, 0, kind=4)
        features = [Feature(FeatureKind.LANE_STREET, lane)]
        return scene(
            Track(arc(15 + 7 * TIME, 44.0)), cone, ego=Track(arc(9 * TIME)), features=features, route=lane
        )

    network = wild()
    mirrored = mirror_example(examples(network, bend(1)))
    torch.testing.assert_close(mirrored, examples(network, bend(-1)), atol=2e-3, rtol=0)


@pytest.mark.parametrize(("x", "y", "is_hit"), [(20, 0, True), (20, 3.5, False), (-60, 0, False)])
def test_the_collision_loss_slows_only_a_plan_that_runs_into_something(x, y, is_hit):
    network, braking = PlannerNetwork(width=16).eval(), np.minimum(TIME, 2.5)
    other = Track.straight(x, y, 25 * (x < 0))
    batch = examples(network, scene(other, ego=along_x(10 * braking - 2 * braking**2)))
    plans = network.plan(batch["observation"])  # untrained, it keeps its speed
    plans.speeds.retain_grad()
    loss = planner_losses(plans, batch)["collision"]
    loss.backward()
    first = batch["step"] < 15
    assert (plans.speeds.grad[first].sum() > 0) == is_hit


def test_it_learns_to_drive_its_training_scenes(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "CHECKPOINT_COUNT", 1)
    small = {"batch_size": 64, "width": 32}
    training = Training("planner", scenes, scenes, steps=12_000, viewpoints=False, hyperparameters=small)
    train(training, tmp_path, video=False, progress=False)
    policies = {"trained": tmp_path, "untrained": PlannerNetwork()}
    table = olcl_gym.evaluate(policies, scenes, modes=["open_loop", "reactive"], progress=False).episodes
    means = table.groupby(["policy", "mode"])[["ade", "min_ade", "failure"]].mean()
    assert (means.loc["trained", "ade"] < 0.6 * means.loc["untrained", "ade"]).all()
    assert means.loc["trained", "open_loop"]["min_ade"] < 0.9 * means.loc["trained", "open_loop"]["ade"]
    assert means.loc["trained", "reactive"]["failure"] <= 1 / 6


def test_all_switches_off_trains_and_is_saved_with_the_model(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "CHECKPOINT_COUNT", 1)
    off = {"ego_state": False, "history": False, "route_line": False}
    training = Training("planner", scenes[:2], 1, steps=512, perturbed=0, closed_loop=0, **off)
    trained = train(training, tmp_path, video=False, progress=False)
    policy = as_policy(trained.model)
    assert np.isfinite(trained.results["reactive"]["ade"])
    assert off.items() <= policy.wrapped.module.arguments.items()
    assert policy.env_settings["observation"].route_points == 0


@dataclasses.dataclass
class Trap:
    file: str

    def __reduce__(self):
        return open, (self.file, "w")


def test_a_file_runs_no_code_and_tells_its_version(tmp_path):
    file = tmp_path / "model.pt"
    for more, message in (
        ({"extra": Trap(str(tmp_path / "ran"))}, "needs your code"),
        ({"format_version": 99}, "format version 99"),
        ({"weights": {}}, "damaged"),
    ):
        file.write_bytes(network_bytes(PlannerNetwork(width=8), **more))
        with pytest.raises(SettingsError, match=message):
            as_policy(file)
    assert not (tmp_path / "ran").exists()
