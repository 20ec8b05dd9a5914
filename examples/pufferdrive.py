"""PufferDrive 2.0, with its trained weights, fed from the planner's view.

    PUFFERDRIVE_WEIGHTS=pufferdrive2.bin python examples/pufferdrive.py [SCENARIOS]

The weights are the float32 file that PufferDrive exports for its C code. The policy learned to race to a
goal with boxes at 70% of their size and without traffic lights, so expect a low score.
"""

import os
import sys

import numpy as np
from scipy.special import erf, expit

import olcl_gym
from olcl_gym.agents.adapters import policy

BOX_SCALE = 0.7
ACCELERATIONS, STEERING = np.linspace(-4, 4, 7), np.linspace(-1, 1, 13)  # m/s², rad


def lane_segments(centres, mask):
    """Join neighbouring segments of 33-point lanes wherever that moves the line little, as in its maps."""
    starts, ends, is_whole, found = centres[:, :, :-1], centres[:, :, 1:], mask[..., None].repeat(32, -1), []
    while is_whole.shape[-1] > 1:
        first, middle, last = starts[:, :, ::2], ends[:, :, ::2], ends[:, :, 1::2]
        out, across = middle - first, last - first
        area = np.abs(out[..., 0] * across[..., 1] - out[..., 1] * across[..., 0]) / 2
        joins = is_whole[..., ::2] & is_whole[..., 1::2] & (area < 0.1) & ((across**2).sum(-1) <= 250)
        found.append((starts, ends, is_whole & ~joins.repeat(2, -1)))
        starts, ends, is_whole = first, last, joins
    return [np.concatenate(part, 2) for part in zip(*found, (starts, ends, is_whole), strict=True)]


def road_features(view):
    """The 128 segments of lanes, lines and edges whose middles are nearest, in a square of 105 m."""
    layers = [lane_segments(view["lanes"][:, :, 0], view["lanes_mask"])]
    layers += [(*np.moveaxis(view[name], 2, 0), view[f"{name}_mask"]) for name in ("lines", "edges")]
    rows = np.zeros((len(view["ego"]), 128, 7), np.float32)
    for env, out in enumerate(rows):
        parts = [(starts[env][mask[env]], ends[env][mask[env]]) for starts, ends, mask in layers]
        starts, ends = map(np.concatenate, zip(*parts, strict=True))
        middles, halves, kinds = (starts + ends) / 2, (ends - starts) / 2, [len(part[0]) for part in parts]
        lengths, reach = np.linalg.norm(halves, axis=1, keepdims=True), np.abs(middles).max(1)
        columns = middles / 50, lengths / 100, np.full(len(reach), 0.001), halves / lengths.clip(1e-6)
        chosen = np.argsort(reach)[: min(128, (reach < 52.5).sum())]
        out[: len(chosen)] = np.column_stack([*columns, np.repeat([0, 1, 2], kinds)])[chosen]
    return rows


def features(view):
    """PufferDrive's observation. Its own goal is the log's last position, which would leak the future."""
    now, ego, scale = view["objects"][:, :, -1], view["ego"], BOX_SCALE / np.array([15, 30])
    speeds = np.copysign(np.hypot(now[..., 4], now[..., 5]), (now[..., 2:4] * now[..., 4:]).sum(-1))
    others = [now[..., :2] / 50, view["object_sizes"][..., ::-1] * scale, now[..., 2:4], speeds / 100]
    own = [view["goal"] / 200, ego[:, 0] / 100, ego[:, [6, 5]] * scale, np.zeros((len(ego), 2))]
    return {"ego": np.column_stack(own), "others": np.dstack(others), "road": road_features(view)}


OBJECTS = {"history": 0, "objects": 31, "object_range": 50}
ROADS = {"lanes": 96, "lane_points": 33, "edges": 128, "lines": 128, "line_points": 2, "line_length": 10}
VIEW = olcl_gym.SceneObservation(**OBJECTS, **ROADS, map_range=75, goal_distance=30, function=features)


@policy(observation=VIEW, action="control", batched=True)
class PufferDrive:
    """Three encoders, an LSTM cell, and 91 pairs of an acceleration and a steering angle."""

    def __init__(self):
        shapes = [shape for inputs in (7, 13, 7) for shape in ((64, inputs), 64, 64, 64, (64, 64), 64)]
        shapes += [(256, 192), 256, (91, 256), 91, (1, 256), 1, (1024, 256), (1024, 256), 1024, 1024]
        values = np.fromfile(os.environ["PUFFERDRIVE_WEIGHTS"], "<f4")
        parts = np.split(values, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
        self.weights = [part.reshape(shape).T for part, shape in zip(parts, shapes, strict=True)]

    def encode(self, number, rows):
        first, first_bias, gain, shift, second, second_bias = self.weights[6 * number : 6 * number + 6]
        hidden = rows @ first + first_bias
        hidden = (hidden - hidden.mean(-1, keepdims=True)) / np.sqrt(hidden.var(-1, keepdims=True) + 1e-5)
        return ((hidden * gain + shift) @ second + second_bias).max(1)  # empty rows take part, as in training

    def logits(self, observation, memory):
        shared, shared_bias, actor, actor_bias, _, _, from_input, from_memory, *biases = self.weights[18:]
        road = np.dstack([observation["road"][..., :6], observation["road"][..., 6:] == np.arange(7)])
        parts = observation["ego"][:, None], road, observation["others"]
        joined = np.hstack([self.encode(number, rows) for number, rows in enumerate(parts)])
        hidden = np.maximum(joined * (1 + erf(joined / 2**0.5)) / 2 @ shared + shared_bias, 0)
        enter, keep, new, leave = np.hsplit(hidden @ from_input + memory[0] @ from_memory + sum(biases), 4)
        cell = expit(keep) * memory[1] + expit(enter) * np.tanh(new)
        output = expit(leave) * np.tanh(cell)
        return output @ actor + actor_bias, np.stack([output, cell])

    def predict(self, observation, state, episode_start, deterministic):
        memory = np.zeros((2, len(episode_start), 256), np.float32) if state is None else state
        logits, memory = self.logits(observation, memory * ~episode_start[:, None])
        action = (logits if deterministic else logits + np.random.gumbel(size=logits.shape)).argmax(1)
        tangent, length = np.tan(STEERING[action % 13]), 30 * observation["ego"][:, 4].clip(1e-3)
        curvature = np.cos(np.tanh(tangent / 2)) * tangent / length
        return np.column_stack([ACCELERATIONS[action // 13] / 6, curvature / 0.3]).clip(-1, 1), memory


if __name__ == "__main__":
    policies, scenarios = {"pufferdrive": PufferDrive, "idm": "idm"}, sys.argv[1:] or "builtin:test:10"
    results = olcl_gym.evaluate(policies, scenarios, modes=["nonreactive", "reactive"])
