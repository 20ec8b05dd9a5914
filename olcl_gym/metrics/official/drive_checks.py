"""Everything that nuPlan checks of a closed-loop drive, apart from progress."""

from olcl_gym.conventions import DT, START_STEP, Array, ObjectKind, Record
from olcl_gym.kernels.geometry import segment_direction, speed_of, wrap_angle
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.metrics.comfort import signed_speed
from olcl_gym.metrics.official.contacts import clear_marks
from olcl_gym.metrics.official.map_areas import in_junction, judge_direction, judge_drivable_area
from olcl_gym.metrics.official.workspace import FORWARD, HEADING, SIDEWAYS, SPIN, Workspace, clear
from olcl_gym.metrics.safety import MOVING
from olcl_gym.sim.roads import HALF_LANE, lane_of
from olcl_gym.sim.scene import Scene

NC, TTC, DAC, DDC, SPEED_LIMIT, COMFORT, EP, MAKING_PROGRESS = CHECKS = range(8)  # the findings

OFFROAD_MARGIN = 0.3  # m
MOST_SPEEDING = 2.23  # m/s over the limit, on average, that score 0


@kernel
def check_drive(
    scene: Scene, work: Workspace, ego: Array, places: Array, parks: Array, findings: Array
) -> None:
    """Judge the road and the lanes along `ego`, (T,) STATE, which `places` locates from step 10.

    Also fills `work.motion`, for the comfort check.
    """
    clear(findings)
    judge_drivable_area(scene, places, parks, OFFROAD_MARGIN, findings[DAC])
    _judge_lanes(scene, work, ego[START_STEP:], places, findings[DDC], findings[SPEED_LIMIT])
    motion, heading, yaw_rate = work.motion, 0.0, 0.0
    for index in range(1, len(ego) - START_STEP):
        before, state = ego[START_STEP + index - 1], ego[START_STEP + index]
        turning = wrap_angle(state.heading - before.heading) / DT
        heading += turning * DT
        # nuPlan's bicycle stores no sideways acceleration.
        motion[FORWARD, index] = (signed_speed(state) - signed_speed(before)) / DT
        motion[SIDEWAYS, index], motion[HEADING, index] = 0.0, heading
        motion[SPIN, index], yaw_rate = turning * turning + (index > 1) * (turning - yaw_rate) / DT, turning
    # The log's noise is not the policy's doing, so the start takes the rates of the first step.
    motion[FORWARD, 0], motion[SPIN, 0] = motion[FORWARD, 1], motion[SPIN, 1]
    motion[SIDEWAYS, 0] = motion[HEADING, 0] = 0.0


@inline
def _judge_lanes(
    scene: Scene, work: Workspace, path: Array, places: Array, direction: Record, speeding: Record
) -> None:
    backwards, lane, samples, excess = work.rows[0][: len(path)], -1, 0, 0.0
    for index in range(len(path)):
        state, backwards[index] = path[index], 0.0
        nearest, distance = lane_of(scene, state)
        if not distance < HALF_LANE:
            continue
        segment = scene.segments[nearest]
        # nuPlan counts nothing on its first two samples of a lane, or on the first of the drive.
        samples = samples + 1 if segment.feature == lane else 1 if index else 2
        lane = segment.feature
        if samples > 2:
            cos, sin = segment_direction(segment)
            backwards[index] = (path[index - 1].x - state.x) * cos + (path[index - 1].y - state.y) * sin
            # In a junction nuPlan keeps to the ego's own connector, which the map may lack.
            if backwards[index] > 0 and abs(places[index].offset) < HALF_LANE and in_junction(scene, state):
                backwards[index] = places[index - 1].arc - places[index].arc
        if speed_of(state) > scene.speed_limits[lane]:
            speeding.step = index if excess == 0 else speeding.step
            excess += speed_of(state) - scene.speed_limits[lane]
    judge_direction(backwards, direction)
    speeding.value = max(1 - excess / (MOST_SPEEDING * (len(path) - 1)), 0.0)


@kernel
def traffic_speed(work: Workspace, states: Array) -> float:
    """The mean speed of the vehicles that move at some time, or 0 if there are none."""
    clear_marks(work)
    for index in range(len(states)):
        if states[index].kind == ObjectKind.VEHICLE.value and speed_of(states[index]) > MOVING:
            work.marks[states[index].track] = 1
    total, count = 0.0, 0
    for index in range(len(states)):
        if work.marks[states[index].track]:
            total, count = total + speed_of(states[index]), count + 1
    return total / max(count, 1)
