"""What the planner learns from: imitation, and penalties on the plan that would be driven."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from olcl_gym.agents.planner import features
from olcl_gym.agents.planner.features import View, rotate
from olcl_gym.agents.planner.network import PLAN_DT, Plans

WINNER_WEIGHT, SCORE_WEIGHT = 0.3, 0.1
HEADING_WEIGHT = 3.0  # m that a radian of error is worth
NEAR_OBJECTS = 6  # that the collision loss considers
WATCHED = slice(1, 15, 2)  # the poses at which it looks
ROOM_AHEAD, ROOM_ASIDE = 1.0, 0.3  # m to keep between boxes
HALF_LANE = 2.0  # m
TIME_TO_COLLISION = 1.2  # s to keep
FELT = 10  # the first poses, whose comfort counts
FIRM_BRAKING, FIRM_ACCELERATION = 3.0, 1.9  # m/s²
FIRM_YAW_RATE, FIRM_YAW_ACCELERATION = 0.7, 0.8  # rad/s and rad/s²


def planner_losses(plans: Plans, view: View, example: dict[str, Tensor]) -> dict[str, Tensor]:
    """The unweighted losses of a batch from `demonstrations`."""
    target, mask = example["action"][:, 0, :, :3], example["action_mask"]
    # Early poses weigh more, since they are what is driven, and their errors are small.
    weights = mask * 2 / (PLAN_DT * torch.arange(1, mask.shape[1] + 1, device=mask.device) + 0.3)
    errors = _imitation_errors(plans, target, weights)
    batch, best = torch.arange(len(errors)), plans.scores.argmax(dim=1)
    poses, speeds, accelerations = (each[batch, best] for each in plans[:3])
    # The nearest candidate learns each example, so that they spread out. So does the one that is driven.
    imitation = errors[batch, best].mean() + WINNER_WEIGHT * errors.amin(dim=1).mean()
    limit = features.speed_limits(view)[:, :1]
    return {
        "imitation": imitation
        + SCORE_WEIGHT * cross_entropy(plans.scores, (-errors.detach()).softmax(dim=1)),
        "collision": _closeness(poses, speeds, view, example),
        "lagging": _lag(poses, target, weights),
        "speeding": ((speeds - limit).relu() * (limit > 0)).mean(),
        "discomfort": _discomfort(poses[..., 2], accelerations * (speeds > 0), view["ego"]),
    }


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


def _closeness(poses: Tensor, speeds: Tensor, view: View, example: dict[str, Tensor]) -> Tensor:
    """The m by which plans come too close to what is ahead, now or if both kept their velocities.

    The others move as they did in the log. Only those that the target stays behind count. A follower
    does not, though its log may run through an ego that is slower than its own log.
    """
    x, y, heading = poses[:, None, WATCHED].unbind(-1)
    target, futures, known = example["action"][:, :1, WATCHED], example["others"], example["others_mask"]
    with torch.no_grad():
        apart = futures[:, :, WATCHED, :2] - target[..., :2]
        ahead, aside = rotate(apart[..., 0], apart[..., 1], target[..., 2].cos(), target[..., 2].sin())
        earlier = slice(WATCHED.start - 1, WATCHED.stop - 1, WATCHED.step)
        counts = (
            known[:, :, WATCHED]
            & known[:, :, earlier]
            & (ahead > 0)
            & example["action_mask"][:, None, WATCHED]
        )
        follows = (futures[:, :, :1, 0] < 0) & (futures[:, :, :1, 1].abs() < HALF_LANE)
        counts &= ~follows
        near = (
            (ahead + 4 * aside.abs() + 1e3 * ~counts).amin(dim=-1).topk(NEAR_OBJECTS, largest=False).indices
        )
        batch = torch.arange(len(near))[:, None]
        futures, counts, sizes = (
            futures[batch, near],
            counts[batch, near],
            example["others_sizes"][batch, near],
        )
        others, velocities = (
            futures[:, :, WATCHED],
            (futures[:, :, WATCHED] - futures[:, :, earlier]) / PLAN_DT,
        )
        turn = others[..., 2] - heading
        cos, sin, length, width = turn.cos().abs(), turn.sin().abs(), sizes[..., :1], sizes[..., 1:]
        reach_ahead = (view["ego"][:, 5, None, None] + length * cos + width * sin) / 2 + ROOM_AHEAD
        reach_aside = (view["ego"][:, 6, None, None] + length * sin + width * cos) / 2 + ROOM_ASIDE
        direction = heading.cos(), heading.sin()
    total = poses.new_zeros(())
    for seconds in 0.0, TIME_TO_COLLISION:
        there = others[..., :2] + seconds * velocities[..., :2]
        ahead, aside = rotate(there[..., 0] - x, there[..., 1] - y, *direction)
        depth = (reach_ahead + seconds * speeds[:, None, WATCHED] - ahead).relu()
        overlap = ((reach_aside - aside.abs()) / (2 * ROOM_ASIDE)).clamp(0, 1)
        total = total + (depth.log1p() * overlap * counts).sum(dim=1).mean()
    return total
