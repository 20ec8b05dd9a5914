"""From a policy's action to the ego's motion: which plan is in force, and what follows it.

A plan is made in the ego's frame and then stays where it is in the world, while the ego moves along it.
"""

import dataclasses
import math

import numpy as np

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.bundle import Bundle, array_field, bundle_at, integer_field
from olcl_gym.kernels.geometry import clip, from_frame, norm, set_heading, speed_of, to_frame, wrap_angle
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.sim.contacts import AXLE_SHARE
from olcl_gym.sim.lqr import follow_by_lqr, start_actuators
from olcl_gym.sim.vehicle import MAX_CURVATURE, ego_speed, follow_ground
from olcl_gym.sim.world import RUNNING, World, scene_of

LEAST_SPEED = 0.5  # m/s, under which a change of heading says nothing about curvature
LONGEST_STRIDE = 10.0  # m that perfect tracking moves the ego in a step, at most


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Execution(Bundle):
    """The actions of B envs on their way to the ego. An action has K plans of H poses at 10 Hz."""

    every: int = integer_field()  # steps between actions
    latency: int = integer_field()  # steps after which one takes effect
    keep_every: int = integer_field()  # steps between the plans that a drive keeps
    has_headings: int = integer_field()
    at_rear_axle: int = integer_field()

    given: Array = array_field("f4", 4)  # (B, K, H, 3) the latest action, in the policy's own terms
    scores: Array = array_field("f4", 2)  # (B, K)
    # (B, R, H, 3) the latest R actions: each one's best plan, of the box centre, or as one pose its command
    queue: Array = array_field("f4", 4)
    actuators: Array = array_field("f8", 2)  # (B, 2) the LQR car's acceleration and steering angle
    kept: Array = array_field("f4", 5)  # (B, P, K or 1, H, 3) an episode's plans so far: all, or the best
    kept_scores: Array = array_field("f4", 3)  # (B, P, K or 1)

    def with_room(self, steps: int) -> "Execution":
        """This, or a copy that can keep the plans of an episode of so many steps."""
        more = -(-steps // self.keep_every) - self.kept.shape[1]
        if more <= 0:
            return self
        return dataclasses.replace(
            self, kept=_lengthened(self.kept, more), kept_scores=_lengthened(self.kept_scores, more)
        )

    def kept_count(self, env: Record) -> int:
        """How many plans one env has kept in its episode."""
        return len(range(env["start"], env["step"], self.keep_every))


def _lengthened(array: Array, more: int) -> Array:
    longer = np.zeros((len(array), array.shape[1] + more, *array.shape[2:]), array.dtype)
    longer[:, : array.shape[1]] = array
    return longer


execution_at = bundle_at(Execution)


@kernel
def take_plans(world: World, address: int, first: int, end: int) -> int:
    """The stage that takes in an action if one is due, and writes the plan in force to `world.plan`."""
    execution = execution_at(address)
    for index in range(first, end):
        env, queue = world.envs[index], execution.queue[index]
        if env.status != RUNNING:
            continue
        ego, driven = world.ego[index], env.step - env.start
        if driven == 0 and execution.latency:
            _coast(_curvature(ego, env.step), ego_speed(scene_of(world, index), ego[env.step]), queue[-1])
        if driven % execution.every == 0:
            _take_action(execution, index, driven, ego[env.step])
        plan, age = _in_force(execution, index, driven)
        _remainder(plan, ego[env.step - age], age, ego[env.step], world.plan[index])
    return 0


@kernel
def delay_commands(world: World, address: int, first: int, end: int) -> int:
    """The stage that queues each new command, and puts the one in force in its place."""
    execution = execution_at(address)
    for index in range(first, end):
        env, queue, command = world.envs[index], execution.queue[index], world.command[index]
        if env.status != RUNNING:
            continue
        driven = env.step - env.start
        if driven == 0:
            queue[-1, 0, 0], queue[-1, 0, 1] = 0.0, _curvature(world.ego[index], env.step)
        newest, in_force = queue[driven % len(queue), 0], _in_force(execution, index, driven)[0][0]
        newest[0], newest[1] = command[0], command[1]
        command[0], command[1] = in_force[0], in_force[1]
    return 0


@inline
def _in_force(execution: Execution, index: int, driven: int) -> tuple[Array, int]:
    """The latest action that has taken effect, and its age in steps. Before the first, the ego coasts."""
    number, queue = max((driven - execution.latency) // execution.every, -1), execution.queue[index]
    return queue[number % len(queue)], driven - max(number, 0) * execution.every


@inline
def _take_action(execution: Execution, index: int, driven: int, ego: Record) -> None:
    given, scores, queue = execution.given[index], execution.scores[index], execution.queue[index]
    best, lever = np.argmax(scores), AXLE_SHARE * ego.length if execution.at_rear_axle else 0.0
    _centre_poses(given[best], execution.has_headings, lever, queue[driven // execution.every % len(queue)])
    if driven % execution.keep_every == 0:
        kept = execution.kept[index, driven // execution.keep_every]
        for place in range(len(kept)):
            candidate = place if len(kept) > 1 else best
            _centre_poses(given[candidate], execution.has_headings, lever, kept[place])
            execution.kept_scores[index, driven // execution.keep_every, place] = scores[candidate]


@kernel
def _centre_poses(plan: Array, has_headings: int, lever: float, out: Array) -> None:
    """Turn a plan of a point `lever` metres behind the box centre into poses of the centre."""
    heading = 0.0
    for ahead in range(len(plan)):
        heading = wide(plan[ahead, 2]) if has_headings else _heading_along(plan, ahead, heading)
        out[ahead, 0], out[ahead, 1], out[ahead, 2] = plan[ahead, 0], plan[ahead, 1], heading
        if lever:
            out[ahead, 0] += lever * (math.cos(heading) - 1)
            out[ahead, 1] += lever * math.sin(heading)


@inline
def _heading_along(plan: Array, ahead: int, previous: float) -> float:
    """The direction of the path at a pose, as far as a car can turn to it. A jittering halt turns nothing."""
    after = min(ahead + 1, len(plan) - 1)
    x, y = (wide(plan[ahead - 1, 0]), wide(plan[ahead - 1, 1])) if ahead else (0.0, 0.0)
    dx, dy = plan[after, 0] - x, plan[after, 1] - y
    turn = wrap_angle(2 * (math.atan2(dy, dx) - previous)) / 2  # a car that backs up does not turn round
    most = MAX_CURVATURE * norm(plan[ahead, 0] - x, plan[ahead, 1] - y)
    return previous + clip(turn, -most, most)


@inline
def _remainder(plan: Array, made_from: Record, age: int, now: Record, out: Array) -> None:
    """What is left of a plan, in the ego's present frame. Past its end it goes on at its last velocity."""
    last = len(plan) - 1
    if age == 0:
        for ahead in range(len(plan)):
            out[ahead, 0], out[ahead, 1], out[ahead, 2] = plan[ahead, 0], plan[ahead, 1], plan[ahead, 2]
        return
    dx, dy = plan[last, 0] - plan[last - 1, 0], plan[last, 1] - plan[last - 1, 1]
    for ahead in range(len(plan)):
        pose, beyond = plan[min(age + ahead, last)], max(age + ahead - last, 0)
        x, y = from_frame(made_from, pose[0] + beyond * dx, pose[1] + beyond * dy)
        out[ahead, 0], out[ahead, 1] = to_frame(now, x, y)
        out[ahead, 2] = wrap_angle(made_from.heading + pose[2] - now.heading)


@inline
def _curvature(ego: Array, step: int) -> float:
    """The ego's curvature over the last 0.3 s, since one step of a log is noisy."""
    speed = speed_of(ego[step])
    if speed < LEAST_SPEED:
        return 0.0
    turn = wrap_angle(ego[step].heading - ego[step - 3].heading)
    return clip(turn / (3 * DT * speed), -MAX_CURVATURE, MAX_CURVATURE)


@inline
def _coast(curvature: float, speed: float, plan: Array) -> None:
    """Fill `plan` with poses that keep a speed and a curvature."""
    x = y = heading = 0.0
    for ahead in range(len(plan)):
        x, y = x + speed * DT * math.cos(heading), y + speed * DT * math.sin(heading)
        heading += curvature * speed * DT
        plan[ahead, 0], plan[ahead, 1], plan[ahead, 2] = x, y, heading


@kernel
def track_by_lqr(world: World, address: int, first: int, end: int) -> int:
    """The stage that moves each ego with nuPlan's controller."""
    execution = execution_at(address)
    for index in range(first, end):
        env, ego, actuators = world.envs[index], world.ego[index], execution.actuators[index]
        if env.status != RUNNING:
            continue
        step, command = env.step, world.commands[index, env.step]
        if step == env.start:
            start_actuators(ego[: step + 1], actuators)
        plan, age = _in_force(execution, index, step - env.start)
        ego[step + 1] = ego[step]
        command[0], command[1] = follow_by_lqr(
            scene_of(world, index), plan, ego[step - age], age, ego[step], actuators, ego[step + 1]
        )
    return 0


@kernel
def track_perfectly(world: World, unused: int, first: int, end: int) -> int:
    """The stage that puts each ego on its plan's next pose, whether or not a car could get there."""
    for index in range(first, end):
        env, plan = world.envs[index], world.plan[index]
        if env.status != RUNNING:
            continue
        world.ego[index, env.step + 1] = world.ego[index, env.step]
        now, after = world.ego[index, env.step], world.ego[index, env.step + 1]
        after.x, after.y = _towards(now, plan[0], LONGEST_STRIDE)
        set_heading(after, now.heading + plan[0, 2])
        # A central difference, since a velocity that lags by half a step would damp every acceleration.
        span = min(len(plan), 2)
        x, y = _towards(now, plan[span - 1], span * LONGEST_STRIDE)
        after.vx, after.vy = (x - now.x) / (span * DT), (y - now.y) / (span * DT)
        follow_ground(scene_of(world, index), now, after)
        _note_command(now, after, world.commands[index, env.step])
    return 0


@inline
def _towards(ego: Record, pose: Array, reach: float) -> tuple[float, float]:
    """The place of an ego-frame pose, or the point this far along the way to it."""
    share = reach / max(norm(pose[0], pose[1]), reach)
    return from_frame(ego, share * pose[0], share * pose[1])


@inline
def _note_command(now: Record, after: Record, command: Array) -> None:
    """Record the acceleration and curvature of a step that no command caused."""
    speed = 0.5 * (speed_of(now) + speed_of(after))
    command[0] = (speed_of(after) - speed_of(now)) / DT
    command[1] = wrap_angle(after.heading - now.heading) / (speed * DT) if speed >= LEAST_SPEED else 0.0
