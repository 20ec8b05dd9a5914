"""What a changed road user must never do. Its physical limits need no check, since `motion` keeps them."""

from olcl_gym.agents.attack.courses import KERB, Course
from olcl_gym.conventions import DT, Array, ObjectKind, Record
from olcl_gym.kernels.geometry import same_level, separation, within_reach
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.kernels.routes import route_index
from olcl_gym.sim.roads import drives_against, lane_of, offroad_depth
from olcl_gym.sim.scene import Scene, logged_frame

CLEARANCE = 0.1  # m that it keeps from everybody else
OVERSHOOT = 1.5  # m by which it may stray further from its path than it means to
OFF_PATH = 1.0  # m, beyond which it no longer does what its log did
WRONG_WAY_SECONDS = 2.5  # that it may spend in an oncoming lane, off its path


@inline
def are_within(a: Record, b: Record, margin: float) -> bool:
    """Whether two boxes on one level are less than about this far apart."""
    return within_reach(a, b, margin) and same_level(a, b) and separation(a, b) < margin


@kernel
def hits_nobody(scene: Scene, states: Array, first: int) -> bool:
    """Whether one track's states, by step, keep clear of every other logged object after step `first`."""
    for step in range(
        len(states) - 1, first, -1
    ):  # the last steps are furthest from the log, so they fail soonest
        state, frame = states[step], logged_frame(scene, step)
        for index in range(len(frame)):
            if are_within(state, frame[index], CLEARANCE) and frame[index].track != state.track:
                return False
    return True


@kernel
def keeps_to_road(
    scene: Scene, course: Course, offset: float, states: Array, moves: Array, first: int, end: int
) -> bool:
    """Whether a road user that meant to swerve by `offset` is nowhere further off the road than its log."""
    wrong_way = 0.0
    for step in range(end - 1, first, -1):
        state, move = states[step], moves[step]
        if abs(move.left) > abs(offset) + OVERSHOOT:
            return False
        if course.kind == ObjectKind.PEDESTRIAN.value:
            continue
        is_astray, allowed = abs(move.left) > OFF_PATH, course.depths[route_index(course.path, move.arc)]
        if is_astray and course.kind == ObjectKind.VEHICLE.value:
            allowed = min(allowed, KERB)
            wrong_way += DT * drives_against(scene, lane_of(scene, state), state)
        if offroad_depth(scene, state) > allowed or wrong_way > WRONG_WAY_SECONDS:
            return False
    return True
