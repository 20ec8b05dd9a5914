"""Small torch modules for the vector observation, shared by reinforcement learning and cloning."""

import torch
from torch import Tensor, nn

from olcl_gym.agents.features import EGO_FEATURES, OBJECT_FEATURES, SPEED, route_features, steering_scale
from olcl_gym.sim.observe import SPEED_SCALE
from olcl_gym.sim.vehicle import MAX_CURVATURE


class RouteEncoder(nn.Module):
    """The fixed route features, and the objects through one shared network, pooled by their maximum."""

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        # Without biases, an absent object's zeros stay zeros. A present one has a 1 among its features.
        self.objects = nn.Sequential(
            nn.Linear(OBJECT_FEATURES, width, bias=False),
            nn.ReLU(inplace=True),
            nn.Linear(width, width, bias=False),
        )
        self.size = EGO_FEATURES + width

    def forward(self, observations: Tensor) -> Tensor:
        """(B, size) features of (B, SIZE) observations, which must not be normalised."""
        ego, objects = (
            torch.from_numpy(part).to(observations.device)
            for part in route_features(observations.detach().cpu().numpy())
        )
        return torch.cat([ego, self.objects(objects).amax(dim=1).relu()], dim=1)


def control_scales(observations: Tensor) -> Tensor:
    """(B, 2) sizes, in control units, of firm acceleration and of firm steering at each ego's speed.

    The steering that parks a car would throw it off a motorway, so networks act in these units.
    """
    steering = steering_scale.py_func(observations[:, SPEED] * SPEED_SCALE) / MAX_CURVATURE  # type: ignore[attr-defined]
    return torch.stack([torch.ones_like(steering), steering], dim=1)
