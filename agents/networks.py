"""Small torch modules for the vector observation, for reinforcement learning and cloning, and their file."""

import io
import math
import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from olcl_gym.agents.archives import checked_entries
from olcl_gym.agents.features import EGO_FEATURES, OBJECT_FEATURES, SPEED, route_features, steering_scale
from olcl_gym.agents.planner.network import PlannerNetwork
from olcl_gym.agents.planner.sim_agent import SimAgentNetwork
from olcl_gym.conventions import DT
from olcl_gym.envs.actions import ACTIONS, DISCRETE_COMMANDS
from olcl_gym.errors import SettingsError, check_choice, describe
from olcl_gym.sim.observe import SPEED_SCALE
from olcl_gym.sim.vehicle import MAX_CURVATURE


class RouteEncoder(nn.Module):
    """The fixed route features, and the objects through one shared network, pooled by their maximum."""

    def __init__(self, width: int = 64) -> None:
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


class DrivingNetwork(nn.Module):
    """From the vector observation to controls, to scores for the discrete actions, or to a plan.

    Args:
        action: The env's kind of action.
        plan_steps: Poses in a plan.
        plan_dt: Seconds between them.
        width: Of the two hidden layers.
    """

    def __init__(
        self, action: str = "control", plan_steps: int = 40, plan_dt: float = DT, width: int = 256
    ) -> None:
        super().__init__()
        check_choice("action", action, ACTIONS)
        self.env_settings: dict = {"action": action, "plan_steps": plan_steps, "plan_dt": plan_dt}
        self.arguments = self.env_settings | {"width": width}
        self._shape = {"control": (2,), "discrete": (len(DISCRETE_COMMANDS),)}.get(action, (plan_steps, 3))
        encoder = RouteEncoder()
        self.layers = nn.Sequential(
            encoder,
            nn.Linear(encoder.size, width),
            nn.ReLU(inplace=True),
            nn.Linear(width, width),
            nn.ReLU(inplace=True),
            nn.Linear(width, math.prod(self._shape)),
        )

    def forward(self, observations: Tensor) -> Tensor:
        origin, unit = self.action_frame(observations)
        return origin + unit * self.layers(observations).view(-1, *self._shape)

    def action_frame(self, observations: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """The action that an output of zero stands for, and the change that an output of one does."""
        if self.env_settings["action"] != "trajectory":
            return 0.0, control_scales(observations) if self.env_settings["action"] == "control" else 1.0
        # Straight on at the same speed, give or take about 1 m/s² and 0.2 rad/s.
        times = self.env_settings["plan_dt"] * torch.arange(1, self._shape[0] + 1, device=observations.device)
        ahead = observations[:, SPEED, None] * SPEED_SCALE * times
        origin = nn.functional.pad(ahead[..., None], (0, 2))
        return origin, torch.stack([0.5 * times**2, 0.5 * times**2, 0.2 * times], dim=1)


# Each network's name in its file, and the file's version. Raise that when the network's inputs change.
_FORMATS: dict[str, tuple[Any, int]] = {
    "olcl-gym network": (DrivingNetwork, 1),
    "olcl-gym planner": (PlannerNetwork, 1),
    "olcl-gym sim agent": (SimAgentNetwork, 1),
}


def network_bytes(network: DrivingNetwork | PlannerNetwork, **more: Any) -> bytes:
    """A file of tensors and plain values, which runs no code when it is loaded."""
    buffer = io.BytesIO()
    name = next(name for name, (kind, _) in _FORMATS.items() if type(network) is kind)
    header = {"format": name, "format_version": _FORMATS[name][1], "arguments": network.arguments}
    torch.save({**header, "weights": network.state_dict(), **more}, buffer)
    return buffer.getvalue()


def read_network(file: Path) -> tuple[DrivingNetwork | PlannerNetwork, dict[str, Any]]:
    """The network in a file of `network_bytes`, and all that was saved with it."""
    checked_entries(file)
    try:
        saved = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError):
        saved = None
    if not isinstance(saved, dict) or str(saved.get("format")) not in _FORMATS:
        raise SettingsError(
            f"{file} is neither TorchScript nor from `olcl train`, so it needs your code to build it. "
            "Give FILE.py:NAME, where NAME is a function that returns the module with its weights."
        )
    kind, version = _FORMATS[saved["format"]]
    if saved.get("format_version") != version:
        raise SettingsError(f"{file} has format version {saved.get('format_version')}. Train it again.")
    try:
        network = kind(**saved["arguments"])
        network.load_state_dict(saved["weights"])
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise SettingsError(f"{file} is damaged ({describe(error)}). Copy it or train it again.") from error
    return network, saved
