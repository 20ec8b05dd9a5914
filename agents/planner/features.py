"""From the scene view to the planner's inputs. Nothing here is learned, and nothing chooses an action.

Objects and stop lines are placed along and across a reference line, which a small network would take long
to learn. That line is the route, or, for a planner that is given none, straight ahead.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from olcl_gym.engine.scene_observation import SceneObservation
from olcl_gym.scenarios import LightState, ObjectKind

View = dict[str, Tensor]

LINE_POINTS, LINE_SPACING = 40, 3.0  # m
HISTORY, HISTORY_DT = 2.0, 0.2  # s
EGO_PAST, OBJECT_PAST = [0, 3, 5, 7, 8, 9], [5, 8]  # the steps of the history that are used
BENDS_AT = [1, 2, 3, 4, 6, 8, 11, 15, 20, 27]  # points of the line
KEPT_OBJECTS = 12  # those that come nearest to the ego's way
LANE_POINTS = 6
FORESIGHT = 2.0  # s over which objects are extrapolated
EGO_FEATURES, OBJECT_FEATURES, LANE_FEATURES = 58, 38, 2 * LANE_POINTS + 7

_RED, _YELLOW = (LightState.STOP, LightState.ARROW_STOP), (LightState.CAUTION, LightState.ARROW_CAUTION)
_GREEN, _SIGN = (LightState.GO, LightState.ARROW_GO), (LightState.UNKNOWN, LightState.FLASHING_STOP)
_SIGNALS = torch.tensor(
    [[state in group for group in (_RED, _YELLOW, _GREEN, _SIGN)] for state in LightState]
)


def planner_view(route_line: bool, lanes: int) -> SceneObservation:
    """The part of the view that the planner reads. What it leaves out costs no time."""
    return SceneObservation(
        history=HISTORY,
        history_dt=HISTORY_DT,
        objects=40,
        statics=4,
        lanes=lanes,
        lane_points=LANE_POINTS,
        edges=0,
        lines=0,
        crosswalks=0,
        stops=4,
        route_points=LINE_POINTS if route_line else 0,
        route_spacing=LINE_SPACING,
        goal_distance=None,
    )


class Objects(NamedTuple):
    """The N road users and static objects of each of B views."""

    states: Tensor  # (B, N, 6) x, y, cos, sin, vx and vy now
    sizes: Tensor  # (B, N, 2) m
    kinds: Tensor  # (B, N) ObjectKind
    present: Tensor  # (B, N) bool


def all_objects(view: View) -> Objects:
    """The view's road users, followed by its static objects."""
    statics, is_static = view["statics"], view["statics_mask"]
    return Objects(
        torch.cat([view["objects"][:, :, -1], pad(statics[..., :4], (0, 2))], dim=1),
        torch.cat([view["object_sizes"], statics[..., 4:]], dim=1),
        torch.cat([view["object_kinds"], is_static * ObjectKind.OTHER.value], dim=1),
        torch.cat([view["objects_mask"][:, :, -1], is_static], dim=1),
    )


def reference_line(view: View) -> Tensor:
    """(B, LINE_POINTS, 4) x, y, cos and sin, from abreast of the ego on."""
    ahead = LINE_SPACING * torch.arange(LINE_POINTS).to(view["ego"])
    straight = torch.stack([ahead, 0 * ahead, 1 + 0 * ahead, 0 * ahead], dim=1)
    if "route" not in view:
        return straight.expand(len(view["ego"]), -1, -1)
    # Past its end, the route runs straight on.
    last = (view["route_mask"].sum(dim=1, keepdim=True) - 1).clamp(min=0)
    end = rows(view["route"], last)
    beyond = end + (ahead - LINE_SPACING * last)[..., None] * pad(end[..., 2:], (0, 2))
    return torch.where(view["route_mask"][..., None], view["route"], beyond)


def line_headings(line: Tensor) -> Tensor:
    """(B, LINE_POINTS) rad, without jumps of a full turn."""
    cos, sin = line[..., 2], line[..., 3]
    turns = torch.atan2(*reversed(rotate(cos[:, 1:], sin[:, 1:], cos[:, :-1], sin[:, :-1])))
    return torch.cat([torch.atan2(sin[:, :1], cos[:, :1]), turns], dim=1).cumsum(dim=1)


def line_offset(line: Tensor) -> Tensor:
    """(B, 1) m by which the ego is to the left of the line."""
    x, y, cos, sin = line[:, :1].unbind(-1)
    return rotate(-x, -y, cos, sin)[1]


def speed_limits(view: View) -> Tensor:
    """(B, LINE_POINTS) m/s along the route, and 0 where unknown. Without a route, the nearest lane's."""
    if "route" in view:
        return view["route_speed_limits"]
    return view["lane_speed_limits"][:, :1].expand(-1, LINE_POINTS)


def ego_features(view: View, line: Tensor, speed: Tensor, sees_motion: Tensor, sees_past: Tensor) -> Tensor:
    """(B, EGO_FEATURES). The last three arguments are (B, 1): the speed to use, and two flags."""
    ego, headings = view["ego"], line_headings(line)
    known = view["ego_history_mask"][:, EGO_PAST] * sees_past
    past_speeds = view["ego_history"][:, EGO_PAST, 4:].norm(dim=-1)
    bends = headings.diff(dim=1).abs() / LINE_SPACING
    # The speed from which gentle braking takes every coming bend at 2 m/s² sideways.
    distances = LINE_SPACING * torch.arange(LINE_POINTS - 1, device=ego.device)
    bend_speed = (2 / (bends + 1e-3) + 2 * distances).amin(dim=1, keepdim=True).sqrt()
    limits = speed_limits(view)[:, [0, 10]]
    features = [
        speed / 10,
        1 / (1 + speed),
        1 / (1 + 10 * speed),
        ego[:, 5:7] - ego.new_tensor([5.0, 2.0]),
        sees_motion,
        sees_motion * squash(ego[:, 1:2], 1.5),
        sees_motion * squash(ego[:, 3:4], 0.2),
        known[:, :3],
        known * squash((speed - past_speeds) / _seconds_ago(EGO_PAST, ego), 1.5),
        squash(line_offset(line), 1.0),
        squash(headings[:, :1], 0.1),
        squash(headings[:, BENDS_AT], 0.5),
        squash(bend_speed - speed, 4.0),
        limits > 0,
        limits[:, :1] / 15,
        (limits > 0) * squash(limits - speed, 4.0),
        view["command"][:, :3],
        _stop_features(view, line, speed),
    ]
    return torch.cat([feature.to(ego) for feature in features], dim=1)


def _stop_features(view: View, line: Tensor, speed: Tensor) -> Tensor:
    """(B, 20): for each of the four signals, how far off the route's next stop line is, if it shows that."""
    ahead = project(view["stops"][..., :2], line)[0] - view["ego"][:, 5:6] / 2
    applies = view["stops_mask"] & view["stop_on_route"] & (ahead > -8)
    gap, nearest = ahead.masked_fill(~applies, 200.0).min(dim=1, keepdim=True)
    signal = _SIGNALS.to(gap)[view["stop_lights"].gather(1, nearest)] * (gap < 200)[..., None]
    values = [
        torch.ones_like(gap),
        squash(gap, 3.0),
        squash(gap, 25.0),
        _braking(speed, gap) * (gap > -2),
        squash(gap / (speed + 1), 3.0),
    ]
    return (torch.stack(values, dim=1) * signal).flatten(1)


def object_features(view: View, line: Tensor, speed: Tensor, history: bool) -> tuple[Tensor, Tensor]:
    """(B, KEPT_OBJECTS, OBJECT_FEATURES), and which of those rows hold an object."""
    objects, offset = all_objects(view), line_offset(line)
    places = objects.states[..., :2]
    now, later = project(places, line), project(places + FORESIGHT * objects.states[..., 4:], line)
    aside = torch.minimum(now[1].abs(), later[1].abs()) * (now[1] * later[1] > 0)
    remoteness = aside + torch.maximum(0.08 * now[0], -0.3 * now[0]) + 1e3 * ~objects.present
    kept = remoteness.topk(KEPT_OBJECTS, largest=False).indices

    arc, side, line_cos, line_sin, later_arc, later_side = (
        each.gather(1, kept) for each in (*now, *later[:2])
    )
    x, y, cos, sin, vx, vy = rows(objects.states, kept).unbind(-1)
    length, width = rows(objects.sizes, kept).unbind(-1)
    cos, sin = rotate(cos, sin, line_cos, line_sin)
    along, across = rotate(vx, vy, line_cos, line_sin)
    # Gaps are between the boxes, and negative where those overlap in that direction.
    gap = arc.abs() - (view["ego"][:, 5:6] + length * cos.abs() + width * sin.abs()) / 2
    reach = (view["ego"][:, 6:7] + length * sin.abs() + width * cos.abs()) / 2
    closing = arc.sign() * (speed - along)
    meeting = (gap.clamp(min=0) / closing.clamp(min=0.5)).clamp(max=4.0)  # s until the ego draws level
    side_then = side + across * meeting
    in_way = torch.sigmoid(3 * (reach - side.abs())) * (arc > 0)
    own_speed = torch.hypot(vx, vy)
    # When and where an object that keeps its velocity enters the ego's way, and how far off the ego is then.
    entering = ((side.abs() - reach).relu() / (-across * side.sign()).clamp(min=0.05)).clamp(max=6.0)
    entry = arc + along * entering
    entry_gap = entry - speed * entering
    conflict = (1 - entering / 6) * torch.sigmoid(entry) / (1 + (entry_gap / 10).square())
    scaled = [
        *((arc, 15.0), (gap, 4.0), (later_arc - speed * FORESIGHT, 15.0), (gap / (speed + 1), 2.0)),
        *((side, 3.0), (later_side, 3.0), (side_then, 3.0), (side - offset, 3.0)),
        *((side.abs() - reach, 1.0), (side_then.abs() - reach, 1.0), ((side - offset).abs() - reach, 1.0)),
        *((along, 10.0), (across, 2.0), (closing, 3.0), (own_speed, 1.0), (speed.expand_as(x), 10.0)),
        *((x, 15.0), (y, 5.0), (entering, 2.0), (entry, 15.0), (entry_gap, 8.0), (conflict, 0.5)),
        (-sin * side.sign(), 0.5),
    ]
    values, scales = zip(*scaled, strict=True)
    plain = [
        cos,
        sin,
        2 - meeting / 2,
        _braking(closing.clamp(min=0), gap),
        in_way,
        in_way / (1 + gap.abs() / 10),
    ]

    # Static objects have no past, so they read the last road user's, and have it masked.
    movers = kept.clamp(max=view["objects"].shape[1] - 1)
    known = rows(view["objects_mask"][:, :, OBJECT_PAST], movers) & (kept == movers)[..., None] & history
    past_speeds = rows(view["objects"][:, :, OBJECT_PAST, 4:].flatten(2), movers).unflatten(2, (-1, 2))
    accelerations = (own_speed[..., None] - past_speeds.norm(dim=-1)) / _seconds_ago(OBJECT_PAST, x)
    features = [
        squash(torch.stack(values, dim=-1), x.new_tensor(scales)),
        torch.stack(plain, dim=-1),
        one_hot(objects.kinds.gather(1, kept), 5).to(x),
        known.to(x),
        known * squash(accelerations, 1.5),
    ]
    return torch.cat(features, dim=-1), objects.present.gather(1, kept)


def lane_features(view: View) -> tuple[Tensor, Tensor]:
    """(B, L, LANE_FEATURES), and which of those rows hold a lane."""
    centres = view["lanes"][:, :, 0]
    flags = [view["lane_on_route"], view["lane_in_junction"], view["lane_speed_limits"] / 15]
    features = [
        squash(centres, 15.0).flatten(2),
        torch.stack([flag.to(centres) for flag in flags], dim=-1),
        _SIGNALS.to(centres)[view["lane_lights"]],
    ]
    return torch.cat(features, dim=-1), view["lanes_mask"]


def project(points: Tensor, line: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For (B, N, 2) points: the m along the line and to its left, and the line's cos and sin there."""
    corners = line[..., :2]
    # This is the squared distance, less the part that is the same for all of the line's points.
    nearest = torch.baddbmm(corners.square().sum(-1)[:, None], points, corners.mT, alpha=-2).min(-1).indices
    x, y, cos, sin = rows(line, nearest).unbind(-1)
    along, left = rotate(points[..., 0] - x, points[..., 1] - y, cos, sin)
    return LINE_SPACING * nearest + along, left, cos, sin


def rotate(x: Tensor, y: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """A vector's parts along a direction, and to the left of it."""
    return x * cos + y * sin, y * cos - x * sin


def rows(values: Tensor, indices: Tensor) -> Tensor:
    """The (B, M) rows of (B, N, C) values."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[2]))


def squash(values: Tensor, scale: Tensor | float) -> Tensor:
    """From -2 to 2, and 1 at `scale`: fine near zero, where it matters."""
    return 2 * values / (values.abs() + scale)


def _braking(speed: Tensor, distance: Tensor) -> Tensor:
    """The deceleration that sheds a speed within a distance, from 0 to 2 in units of 2 m/s²."""
    return (speed * speed / (4 * distance.clamp(min=0.3))).clamp(max=2.0)


def _seconds_ago(steps: list[int], like: Tensor) -> Tensor:
    return HISTORY - HISTORY_DT * like.new_tensor(steps)
