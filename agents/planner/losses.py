"""What the planner learns from: imitation, and penalties on the plan that would be driven."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from olcl_gym.agents.planner import features
from olcl_gym.agents.planner.features import rotate
from olcl_gym.agents.planner.network import PLAN_DT, Plans

WINNER_WEIGHT, SCORE_WEIGHT = 0.3, 0.1
DRAWN_WEIGHT, CHANCE_WEIGHT = 0.1, 0.2
HEADING_WEIGHT = 3.0  # m that a radian of error is worth
NEAR_OBJECTS = 6  # that the collision loss considers
WATCHED, EARLIER = slice(1, 15, 2), slice(0, 14, 2)  # the poses at which it looks, and those just before
ROOM_AHEAD, ROOM_ASIDE = 1.0, 0.3  # m to keep between boxes
HALF_LANE = 2.0  # m
TIME_TO_COLLISION = 1.2  # s to keep
FELT = 10  # the first poses, whose comfort counts
FIRM_BRAKING, FIRM_ACCELERATION = 3.0, 1.9  # m/s²
FIRM_YAW_RATE, FIRM_YAW_ACCELERATION = 0.7, 0.8  # rad/s and rad/s²


def planner_losses(plans: Plans, example: dict[str, Any]) -> dict[str, Tensor]:
    """The unweighted losses of a batch from `demonstrations`."""
    view, target, weights = example["observation"], example["action"][:, 0, :, :3], _weights(example)
    errors = _imitation_errors(plans, target, weights)
    batch, best = torch.arange(len(errors)), plans.scores.argmax(dim=1)
    poses, speeds, accelerations = (each[batch, best] for each in plans[:3])
    # The nearest candidate learns each example, so that they spread out. So does the one that is driven.
    imitation = errors[batch, best].mean() + WINNER_WEIGHT * errors.amin(dim=1).mean()
    ranking = cross_entropy(plans.scores, (-errors.detach()).softmax(dim=1))
    limit = features.speed_limits(view)[:, :1]
    return {
        "imitation": imitation + SCORE_WEIGHT * ranking,
        "collision": _closeness(poses, speeds, target, example),
        "lagging": _lag(poses, target, weights),
        "speeding": ((speeds - limit).relu() * (limit > 0)).mean(),
        "discomfort": _discomfort(poses[..., 2], accelerations * (speeds > 0), view["ego"]),
    }


def sim_agent_losses(plans: Plans, example: dict[str, Any]) -> dict[str, Tensor]:
    """The same for a driver that draws its plan. Each score learns how often its candidate is the nearest.

    If the batch has the `choice` that a rollout drew and its `advantage`, there is a policy gradient too.
    """
    target, weights = example["action"][:, 0, :, :3], _weights(example)
    errors = _imitation_errors(plans, target, weights)
    choices = torch.distributions.Categorical(logits=plans.scores, validate_args=False)
    batch, drawn, (least, nearest) = torch.arange(len(errors)), choices.sample(), errors.min(dim=1)
    ranking = -(choices.log_prob(nearest) * example["action_mask"][:, 0]).mean()
    poses = plans.poses[batch, drawn]
    losses = {
        "imitation": least.mean() + DRAWN_WEIGHT * errors[batch, drawn].mean() + CHANCE_WEIGHT * ranking,
        # Whoever is behind gives way, whatever the order was in the log.
        "collision": _closeness(poses, plans.speeds[batch, drawn], poses, example),
        "lagging": _lag(poses, target, weights),
    }
    if "advantage" in example:
        losses["policy_gradient"] = -(example["advantage"] * choices.log_prob(example["choice"])).mean()
    return losses


def _weights(example: dict[str, Any]) -> Tensor:
    """(B, T). Early poses weigh more, since they are what is driven, and their errors are small."""
    mask = example["action_mask"]
    return mask * 2 / (PLAN_DT * torch.arange(1, mask.shape[1] + 1, device=mask.device) + 0.3)


def _imitation_errors(plans: Plans, target: Tensor, weights: Tensor) -> Tensor:
    """(B, K) m."""
    difference = plans.poses - target[:, None]
    distances = (difference[..., :2].square().sum(dim=-1) + 1e-4).sqrt()
    turns = (difference[..., 2] + torch.pi).remainder(2 * torch.pi) - torch.pi
    return ((distances + HEADING_WEIGHT * turns.abs()) * weights[:, None]).mean(dim=-1)


def _lag(poses: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """The m by which plans stay behind their targets. Without this, a cautious planner never sets off."""
    x, y = (target - poses)[..., :2].unbind(-1)
    return (rotate(x, y, target[..., 2].cos(), target[..., 2].sin())[0].relu() * weights).mean()


def _discomfort(headings: Tensor, accelerations: Tensor, ego: Tensor) -> Tensor:
    """By how much the start of each plan is firmer than a comfortable drive."""
    yaw_rates = pad(headings[:, :FELT], (1, 0)).diff() / PLAN_DT
    yaw_accelerations = torch.cat([ego[:, 3:4], yaw_rates], dim=1).diff() / PLAN_DT
    # nuPlan adds this much for the swing of the box's centre about the rear axle.
    along = accelerations[:, :FELT] + ego[:, 7:8] / 2 * (yaw_rates.square() + yaw_accelerations)
    excess = (
        (along - FIRM_ACCELERATION).relu()
        + (-along - FIRM_BRAKING).relu()
        + (yaw_rates.abs() - FIRM_YAW_RATE).relu()
        + (yaw_accelerations.abs() - FIRM_YAW_ACCELERATION).relu()
    )
    return excess.mean()


def _closeness(poses: Tensor, speeds: Tensor, path: Tensor, example: dict[str, Any]) -> Tensor:
    """The m by which plans come too close to what is ahead of `path`, now or at constant velocities."""
    (x, y, heading), ego = poses[:, None, WATCHED].unbind(-1), example["observation"]["ego"]
    with torch.no_grad():
        others, velocities, sizes, counts = _nearest_ahead(path, example)
        turn = others[..., 2] - heading
        cos, sin, length, width = turn.cos().abs(), turn.sin().abs(), sizes[..., :1], sizes[..., 1:]
        reach_ahead = (ego[:, 5, None, None] + length * cos + width * sin) / 2 + ROOM_AHEAD
        reach_aside = (ego[:, 6, None, None] + length * sin + width * cos) / 2 + ROOM_ASIDE
        direction = heading.cos(), heading.sin()
    total = poses.new_zeros(())
    for seconds in 0.0, TIME_TO_COLLISION:
        there = others[..., :2] + seconds * velocities[..., :2]
        ahead, aside = rotate(there[..., 0] - x, there[..., 1] - y, *direction)
        depth = (reach_ahead + seconds * speeds[:, None, WATCHED] - ahead).relu()
        overlap = ((reach_aside - aside.abs()) / (2 * ROOM_ASIDE)).clamp(0, 1)
        total = total + (depth.log1p() * overlap * counts).sum(dim=1).mean()
    return total


def _nearest_ahead(path: Tensor, example: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The nearest others' poses and velocities at the watched times, their sizes, and which count.

    Only those that the path stays behind count. A follower does not, though its log may run through an
    ego that is slower than its own log.
    """
    target, futures, known = path[:, None, WATCHED], example["others"], example["others_mask"]
    apart = futures[:, :, WATCHED, :2] - target[..., :2]
    ahead, aside = rotate(apart[..., 0], apart[..., 1], target[..., 2].cos(), target[..., 2].sin())
    follows = (futures[:, :, :1, 0] < 0) & (futures[:, :, :1, 1].abs() < HALF_LANE)
    is_logged = known[:, :, WATCHED] & known[:, :, EARLIER] & example["action_mask"][:, None, WATCHED]
    counts = is_logged & (ahead > 0) & ~follows
    remoteness = (ahead + 4 * aside.abs() + 1e3 * ~counts).amin(dim=-1)
    near = torch.arange(len(counts))[:, None], remoteness.topk(NEAR_OBJECTS, largest=False).indices
    futures = futures[near]
    velocities = (futures[:, :, WATCHED] - futures[:, :, EARLIER]) / PLAN_DT
    return futures[:, :, WATCHED], velocities, example["others_sizes"][near], counts[near]
