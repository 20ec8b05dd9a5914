"""Diffusion-Planner's own network, fed from the planner's view.

    DIFFUSION_PLANNER=FOLDER python examples/diffusion_planner_adapter.py [SCENARIOS]

FOLDER is your clone of ZhengYinan-AIR/Diffusion-Planner. Its network needs torch, timm and mmengine, but not
the nuPlan devkit. It has untrained weights, unless DIFFUSION_PLANNER_WEIGHTS names the authors' model.pth.
"""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

import olcl_gym
from olcl_gym.agents.adapters import policy

AGENTS, PEDESTRIANS_AND_CYCLISTS, ROUTE_LANES = 32, 10, 25
LIGHTS = np.eye(4)[[3, 2, 1, 0, 2, 1, 0, 2, 1]]  # by LightState: green, yellow, red or unknown
STATICS = np.eye(5, 4)[[4, 2, 1, 0, 3]]  # by StaticKind: sign, barrier, cone or generic


def first_rows(array, chosen, count):
    """The first `count` chosen rows of each env, and zeros where there are fewer."""
    envs, rows = np.arange(len(array))[:, None], np.argsort(~chosen, axis=1, kind="stable")[:, :count]
    return array[envs, rows] * chosen[envs, rows][..., None, None]


def agent_features(view):
    """x, y, cos, sin, vx, vy, width, length and kind. A missing state repeats the next one that is known."""
    states, kinds = view["objects"].copy(), view["object_kinds"]
    for step in reversed(range(20)):
        missing = ~view["objects_mask"][:, :, step]
        states[missing, step] = states[missing, step + 1]
    constant = np.dstack([view["object_sizes"][..., ::-1], kinds[..., None] == [1, 2, 3]])
    agents = np.concatenate([states, constant[:, :, None].repeat(21, 2)], -1)
    # Pedestrians and cyclists beyond the nearest ten get only the places that vehicles leave free.
    most = np.maximum(PEDESTRIANS_AND_CYCLISTS, AGENTS - (kinds == 1).sum(1, keepdims=True))
    return first_rows(agents, (kinds == 1) | ((kinds > 1) & ((kinds > 1).cumsum(1) <= most)), AGENTS)


def features(view):
    """The network's inputs, before they are normalised."""
    centre, left, right = view["lanes"].swapaxes(1, 2).swapaxes(0, 1)
    steps, lights = np.diff(centre, axis=2, append=centre[:, :, -1:]), LIGHTS[view["lane_lights"]]
    lanes = np.concatenate(
        [centre, steps, left - centre, right - centre, lights[:, :, None].repeat(20, 2)], -1
    )
    return {
        "ego_current_state": np.tile([0.0, 0, 1, 0, 0, 0, 0, 0, 0, 0], (len(lanes), 1)),
        "neighbor_agents_past": agent_features(view),
        "static_objects": np.dstack(
            [view["statics"][..., [0, 1, 2, 3, 5, 4]], STATICS[view["static_kinds"]]]
        ),
        "lanes": lanes * view["lanes_mask"][..., None, None],
        "lanes_speed_limit": view["lane_speed_limits"][..., None],
        "lanes_has_speed_limit": view["lane_speed_limits_mask"][..., None],
        "route_lanes": first_rows(lanes, view["lane_on_route"], ROUTE_LANES),
    }


VIEW = olcl_gym.SceneObservation(
    objects=128, statics=5, lanes=70, edges=0, lines=0, crosswalks=0, route_points=0, function=features
)


@policy(observation=VIEW, action="trajectory", plan_steps=80, plan_dt=0.1, rear_axle=True, batched=True)
class DiffusionPlanner:
    """The network with the sizes that its training script has by default."""

    def __init__(self):
        clone = Path(os.environ["DIFFUSION_PLANNER"]).expanduser().resolve()
        sys.path.append(str(clone))
        from diffusion_planner.model.diffusion_planner import Diffusion_Planner
        from diffusion_planner.utils.normalizer import ObservationNormalizer, StateNormalizer

        config = SimpleNamespace(
            future_len=80,
            time_len=21,
            agent_num=AGENTS,
            predicted_neighbor_num=10,
            static_objects_num=5,
            static_objects_state_dim=10,
            lane_num=70,
            lane_len=20,
            route_num=ROUTE_LANES,
            encoder_depth=3,
            decoder_depth=3,
            num_heads=6,
            hidden_dim=192,
            encoder_drop_path_rate=0.1,
            decoder_drop_path_rate=0.1,
            device="cpu",
            diffusion_model_type="x_start",
            guidance_fn=None,
            normalization_file_path=str(clone / "normalization.json"),
        )
        config.state_normalizer = StateNormalizer.from_json(config)
        config.observation_normalizer = self.normalize = ObservationNormalizer.from_json(config)
        self.network = Diffusion_Planner(config).eval()
        if path := os.environ.get("DIFFUSION_PLANNER_WEIGHTS"):
            saved = torch.load(path, map_location="cpu", weights_only=True)["ema_state_dict"]
            self.network.load_state_dict({name.removeprefix("module."): each for name, each in saved.items()})

    @torch.no_grad()
    def predict(self, observation):
        inputs = self.normalize({name: torch.from_numpy(part) for name, part in observation.items()})
        x, y, cos, sin = self.network(inputs)[1]["prediction"][:, 0].unbind(-1)  # the others follow the ego
        return torch.stack([x, y, torch.atan2(sin, cos)], -1).numpy()


if __name__ == "__main__":
    policies = {"diffusion_planner": DiffusionPlanner}
    results = olcl_gym.evaluate(
        policies, sys.argv[1:] or "builtin", limit=1, replan_every=0.5, controller="lqr"
    )
