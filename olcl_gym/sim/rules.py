"""Whether the ego runs a red light or a stop sign, on whichever lane it uses."""

import math

from olcl_gym.conventions import LightState, Record
from olcl_gym.kernels.geometry import norm, on_same_level, rotate_into, speed_of, to_frame
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import HALF_LANE, LINE_REACH, SAME_LINE, is_red
from olcl_gym.sim.roads import edge_between, lane_alignment, lane_of, underside
from olcl_gym.sim.scene import Scene

STOP_SPEED = 0.5  # m/s that count as a stop at a sign
STOP_BEFORE, STOP_AFTER = 8.0, 2.0  # m around the line within which the ego's centre must make that stop
LIVE_STOP_SPEED, LIVE_STOP_BEFORE = 0.1, 4.0  # the same in live scenes, as Bench2Drive's evaluator has them
SAME_LANE = 1.5  # m: closer stop lines are those of lanes that fan out from one
# Labels lag behind the lights. These are the steps around the log's crossing at which the ego may cross too.
LAG_ON_RED, LAG_OTHERWISE = 10, 2


@inline
def stop_speed(scene: Scene) -> float:
    """The speed under which the ego has stopped for a sign."""
    return LIVE_STOP_SPEED if scene.live else STOP_SPEED


@inline
def stop_before(scene: Scene) -> float:
    """How far before a sign's line that stop may be."""
    return LIVE_STOP_BEFORE if scene.live else STOP_BEFORE


@inline
def update_rules(scene: Scene, events: Record, before: Record, ego: Record, step: int, first: bool) -> None:
    """Judge the step from `before` to `ego`."""
    events.red_light = events.stop_sign = False
    # A drive that starts at a sign may have made its stop before the log began.
    if first or speed_of(ego) < stop_speed(scene):
        events.stood_x, events.stood_y = ego.x, ego.y
    if first:
        events.to_next_line = 0.0
        return
    events.to_next_line -= norm(ego.x - before.x, ego.y - before.y)
    if events.to_next_line <= 0:
        _judge_lines(scene, events, before, ego, step)


@kernel
def _judge_lines(scene: Scene, events: Record, before: Record, ego: Record, step: int) -> None:
    events.to_next_line = math.inf
    for index in range(len(scene.stop_lines)):
        line = scene.stop_lines[index]
        beyond, left = _past(line, ego)
        events.to_next_line = min(events.to_next_line, max(abs(beyond), abs(left) - LINE_REACH))
        if _crosses(line, before, ego) and _binds(scene, line, ego, step):
            if line.light >= 0:
                events.red_light |= _forbids(scene, line, step) and not _log_crosses_too(scene, line, step)
            else:
                forward, aside = to_frame(line, events.stood_x, events.stood_y)
                events.stop_sign |= not (
                    forward >= -stop_before(scene) and forward <= STOP_AFTER and abs(aside) < LINE_REACH
                )


@inline
def _past(line: Record, state: Record) -> tuple[float, float]:
    """How far a state is past the place at which a line is judged, and to the left of its lane's centre."""
    forward, left = to_frame(line, state.x, state.y)
    return forward - (STOP_AFTER if line.light < 0 else 0.0), left


@inline
def _crosses(line: Record, before: Record, state: Record) -> bool:
    beyond, left = _past(line, state)
    return (
        _past(line, before)[0] < 0 <= beyond
        and abs(left) < LINE_REACH
        and rotate_into(line, state.cos, state.sin)[0] > 0.3
    )


@kernel
def _binds(scene: Scene, line: Record, ego: Record, step: int) -> bool:
    """Whether a line that the ego passes is that of its lane, or the nearest if it avoids the lanes."""
    left = to_frame(line, ego.x, ego.y)[1]
    for index in range(len(scene.stop_lines)):
        other = scene.stop_lines[index]
        forward, beside = to_frame(line, other.x, other.y)
        if (
            abs(forward) > SAME_LINE
            or rotate_into(line, other.cos, other.sin)[0] < 0.7
            or not on_same_level(other.z - line.z, abs(beside))
        ):
            continue
        if abs(beside) < SAME_LANE:
            # Which of these lanes the ego takes is told by its route. Failing that, any light may let it go.
            lets_go = other.light >= 0 and line.light >= 0 and not _forbids(scene, other, step)
            if not line.on_route and (other.on_route or lets_go):
                return False
        elif abs(left - beside) < abs(left):
            return False
    if not on_same_level(underside(ego) - line.z, abs(left)) and not line.on_route:
        return False
    if abs(left) < HALF_LANE:
        return True
    segment, distance = lane_of(scene, ego)
    in_another_lane = (
        segment >= 0
        and distance < min(HALF_LANE, abs(left) - 1)
        and lane_alignment(scene, segment, ego) > 0.7
    )
    return not in_another_lane and not edge_between(scene, ego, wide(line.x), wide(line.y))


@inline
def _forbids(scene: Scene, line: Record, step: int) -> bool:
    state = scene.light_states[step, line.light]
    turns = line.turn_on_red and state == LightState.STOP.value
    return is_red(state) and not turns


@inline
def _log_crosses_too(scene: Scene, line: Record, step: int) -> bool:
    """Whether the logged ego crosses a light's line at about this step. The scene answers for that."""
    for logged in range(max(step - LAG_ON_RED, 1), min(step + LAG_ON_RED, scene.log_end) + 1):
        near = abs(logged - step) <= LAG_OTHERWISE or is_red(scene.light_states[logged, line.light])
        if (
            near
            and _crosses(line, scene.log[logged - 1], scene.log[logged])
            and _binds(scene, line, scene.log[logged], logged)
        ):
            return True
    return False
