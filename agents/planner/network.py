"""A compact multi-modal transformer: the ego attends to the scene's tokens, and proposes several plans."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, pad

from olcl_gym.agents.planner import features
from olcl_gym.agents.planner.features import View

PLAN_DT = 0.2  # s
HEADS = 4
ACCELERATION_TIMES = (0.0, 0.5, 1.0, 2.0, 3.0, 4.0, 8.0)  # s, between which the acceleration is linear
MOST_ACCELERATION, MOST_BRAKING = 2.4, 6.0  # m/s²
TURNS = 8  # corrections of the heading, evenly spread over the distance of 4 s of driving
JOIN_TIME, JOIN_DISTANCE = 3.0, 12.0  # s of driving, and at least m, in which a plan joins the line
_OUTPUTS = [
    len(ACCELERATION_TIMES),
    TURNS,
    1,
    1,
]  # of each candidate; the last are a guessed speed and a score


class Plans(NamedTuple):
    """K candidates of T poses for each of B views."""

    poses: Tensor  # (B, K, T, 3) x, y and heading in the ego frame
    speeds: Tensor  # (B, K, T) m/s
    accelerations: Tensor  # (B, K, T) m/s²
    scores: Tensor  # (B, K) logits


class PlannerNetwork(nn.Module):
    """From the scene view to candidate plans with scores. It is a policy as it stands.

    The network gives each plan's accelerations, and its headings relative to the reference line. Poses are
    their integral, so every plan is smooth, and starts from the ego's own pose and speed.

    Args:
        ego_state: Whether it sees the ego's speed, acceleration and yaw rate. If not, it guesses the speed.
        history: Whether it sees the past of the others, and with `ego_state` the ego's own.
        route_line: Whether it sees the route. If not, lanes on the route and the command show the way.
        candidates: Plans in an action.
        plan_steps: Poses in a plan, 0.2 s apart.
        lanes: How many of the nearest lanes it sees.
        width: Of the scene's tokens. The ego's is twice as wide.
        layers: Of attention.
        state_dropout: The share of training examples whose ego shows only its speed. A planner that can
            always see its last acceleration learns to repeat it, and to ignore the scene.
    """

    def __init__(
        self,
        ego_state: bool = True,
        history: bool = True,
        route_line: bool = True,
        candidates: int = 4,
        plan_steps: int = 20,
        lanes: int = 12,
        width: int = 64,
        layers: int = 2,
        state_dropout: float = 0.3,
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        super().__init__()
        self.arguments = arguments
        self.ego_state, self.history, self.state_dropout = ego_state, history, state_dropout
        self.env_settings = {
            "observation": features.planner_view(route_line, lanes),
            "action": "trajectory",
            "plan_steps": plan_steps,
            "plan_dt": PLAN_DT,
            "candidates": candidates,
        }
        self.ego = _mlp(features.EGO_FEATURES, 2 * width, 2 * width)
        self.objects = _mlp(features.OBJECT_FEATURES, width, width)
        self.lanes = _mlp(features.LANE_FEATURES, width, width)
        self.nothing = nn.Parameter(torch.zeros(1, 1, width))  # the token to attend to on an empty road
        self.blocks = nn.ModuleList(_Block(width) for _ in range(layers))
        self.norm = nn.LayerNorm(2 * width)
        self.head = nn.Linear(2 * width, candidates * sum(_OUTPUTS))
        with torch.no_grad():  # an untrained plan roughly keeps its speed along the line
            self.head.weight *= 0.1
            self.head.bias.zero_()

        # The weights that interpolate the accelerations to the middle of each step.
        times, middles = torch.tensor(ACCELERATION_TIMES), PLAN_DT * (torch.arange(plan_steps) + 0.5)
        places = ((middles[:, None] - times[:-1]) / times.diff()).clamp(0, 1).sum(dim=1)
        self.spread: Tensor
        self.register_buffer(
            "spread", (1 - (places - torch.arange(len(times))[:, None]).abs()).relu(), persistent=False
        )

    def forward(self, view: View) -> Tensor:
        """(B, K, T, 4): the action of an env with `candidates`."""
        return as_action(self.plan(view))

    def plan(self, view: View) -> Plans:
        """The candidates for a batch of views."""
        line, speed = features.reference_line(view), view["ego"][:, :1].clamp(min=0) * self.ego_state
        sees_motion = torch.full_like(speed, self.ego_state)
        if self.training:
            sees_motion = sees_motion * (torch.rand_like(speed) >= self.state_dropout)
        ego = self.ego(features.ego_features(view, line, speed, sees_motion, sees_motion * self.history))
        objects, has_object = features.object_features(view, line, speed, self.history)
        lanes, has_lane = features.lane_features(view)
        tokens = torch.cat(
            [self.nothing.expand(len(ego), -1, -1), self.objects(objects), self.lanes(lanes)], dim=1
        )
        present = pad(torch.cat([has_object, has_lane], dim=1), (1, 0), value=True)

        for block in self.blocks:
            ego = block(ego, tokens, present)
        outputs = self.head(self.norm(ego)).unflatten(1, (-1, sum(_OUTPUTS)))
        pushes, turns, guess, scores = outputs.split(_OUTPUTS, dim=-1)
        start = speed[:, None] if self.ego_state else 5 * nn.functional.softplus(guess + 1)
        accelerations, speeds, strides = self._integrate_speed(start, pushes)
        poses = _integrate_path(line, start.detach(), strides, turns)
        return Plans(poses, speeds, accelerations, scores[..., 0])

    def _integrate_speed(self, start: Tensor, pushes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each step's acceleration, final speed and length."""
        most = torch.where(pushes > 0, MOST_ACCELERATION, MOST_BRAKING)
        accelerations = (most * torch.tanh(pushes / most)) @ self.spread
        unbounded = start + PLAN_DT * accelerations.cumsum(dim=-1)
        # Braking ends at a standstill. Some gradient passes, or a standing plan could never learn to go.
        leaky = leaky_relu(unbounded, 0.2)
        speeds = unbounded.relu().detach() + leaky - leaky.detach()
        before = torch.cat([start.expand_as(speeds[..., :1]), speeds[..., :-1]], dim=-1)
        return accelerations, speeds, PLAN_DT * (before + speeds) / 2


def as_action(plans: Plans) -> Tensor:
    """(B, K, T, 4): the poses, with each candidate's score in the last column."""
    return torch.cat([plans.poses, plans.scores[..., None, None].expand_as(plans.poses[..., :1])], dim=-1)


def _integrate_path(line: Tensor, speed: Tensor, strides: Tensor, turns: Tensor) -> Tensor:
    """(B, K, T, 3) poses. Headings are a function of the distance driven, so a standing plan cannot turn."""
    arcs = strides.cumsum(dim=-1)
    headings = features.line_headings(line)[:, None]
    # Drivers round the corners that maps draw. The first heading stays, since the join starts from it.
    rounded = (headings[..., :-2] + 2 * headings[..., 1:-1] + headings[..., 2:]) / 4
    headings = torch.cat([headings[..., :1], rounded], dim=-1)
    along_line = interpolate(headings.expand(-1, arcs.shape[1], -1), arcs / features.LINE_SPACING)
    # This is the slope of a cubic that leads from the ego's pose onto the line.
    length = (JOIN_TIME * speed).clamp(min=JOIN_DISTANCE)
    done, offset = (arcs / length).clamp(max=1), features.line_offset(line)[:, None].clamp(-4, 4)
    joining = (1 - done) * (-headings[..., :1] * (1 - 3 * done) - 6 * offset * done / length)
    # The same output turns the car less at speed.
    learned = interpolate(pad(turns / (4 + speed), (1, 0)), TURNS * arcs / (4 * speed).clamp(min=20.0))
    heading = along_line + joining + learned
    middle = (heading + pad(heading[..., :-1], (1, 0))) / 2
    x, y = (strides * middle.cos()).cumsum(dim=-1), (strides * middle.sin()).cumsum(dim=-1)
    return torch.stack([x, y, heading], dim=-1)


def interpolate(values: Tensor, places: Tensor) -> Tensor:
    """The values at fractional indices of their last dimension. They stay constant past the end."""
    places = places.clamp(0, values.shape[-1] - 1)
    before = places.detach().long().clamp(0, values.shape[-1] - 2)
    return torch.lerp(values.gather(-1, before), values.gather(-1, before + 1), places - before)


class _Block(nn.Module):
    """A decoder layer: multi-head attention from the ego to the tokens, and a feed-forward layer.

    With a single query, the projections of keys and values fold into `query` and `out`. The tokens then
    serve as they are, which on a CPU is several times faster.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Sequential(nn.LayerNorm(2 * width), nn.Linear(2 * width, HEADS * width))
        self.out = nn.Linear(HEADS * width, 2 * width)
        self.feed_forward = nn.Sequential(nn.LayerNorm(2 * width), _mlp(2 * width, 2 * width, 2 * width))

    def forward(self, ego: Tensor, tokens: Tensor, present: Tensor) -> Tensor:
        queries = self.query(ego).unflatten(1, (HEADS, -1)) / tokens.shape[2] ** 0.5
        weights = (queries @ tokens.mT).masked_fill(~present[:, None], -torch.inf).softmax(dim=-1)
        ego = ego + self.out((weights @ tokens).flatten(1))
        return ego + self.feed_forward(ego)


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, outputs))
