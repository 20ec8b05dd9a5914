"""What the logged driver does next, from wherever the ego is. This is the only view of the future."""

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import clip, norm, speed_of, to_frame, wrap_angle
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.vehicle import MAX_ACCELERATION, MAX_CURVATURE, ego_speed, track_plan
from olcl_gym.sim.world import ENDED, RUNNING, World, scene_of

EXPERT_STEPS = 40  # of the log, that the tracker sees when it finds the expert's command
LEAST_STRIDE = 0.01  # m in a step, under which a change of heading is noise


@kernel
def logged_plan(scene: Scene, ego: Record, step: int, plan: Array) -> None:
    """Fill `plan`, (H, 3), with the log after a step in the ego's frame. It coasts on past the log's end."""
    for ahead in range(len(plan)):
        logged = scene.log[min(step + 1 + ahead, scene.log_end)]
        coasted = max(step + 1 + ahead - scene.log_end, 0) * DT
        plan[ahead, 0], plan[ahead, 1] = to_frame(
            ego, logged.x + coasted * logged.vx, logged.y + coasted * logged.vy
        )
        plan[ahead, 2] = wrap_angle(logged.heading - ego.heading)


@inline
def logged_command(scene: Scene, step: int) -> tuple[float, float]:
    """The command that gives the log's next speed and heading.

    A tracker's commands would correct the same small error at every step of an open loop, and add up.
    """
    now, after = scene.log[step], scene.log[min(step + 1, scene.log_end)]
    distance = 0.5 * (speed_of(now) + speed_of(after)) * DT
    curvature = wrap_angle(after.heading - now.heading) / distance if distance > LEAST_STRIDE else 0.0
    acceleration = (speed_of(after) - speed_of(now)) / DT
    return clip(acceleration, -MAX_ACCELERATION, MAX_ACCELERATION), clip(
        curvature, -MAX_CURVATURE, MAX_CURVATURE
    )


@kernel
def expert_actions(world: World, plans: Array, commands: Array) -> None:
    """Each env's logged plan, (B, H, 3), and the command, (B, 2), that was logged or else that tracks it."""
    for index in range(len(world.envs)):
        env = world.envs[index]
        if env.status == RUNNING or env.status == ENDED:
            ego = world.ego[index, env.step]
            logged_plan(scene_of(world, index), ego, env.step, plans[index])
            if world.open_loop:
                commands[index, 0], commands[index, 1] = logged_command(scene_of(world, index), env.step)
            else:
                commands[index, 0], commands[index, 1] = track_plan(
                    plans[index], ego_speed(scene_of(world, index), ego)
                )


@inline
def command_distance(command: Array, expert: tuple[float, float]) -> float:
    """How far a command is from another, in the units of the control action."""
    return norm((command[0] - expert[0]) / MAX_ACCELERATION, (command[1] - expert[1]) / MAX_CURVATURE)
