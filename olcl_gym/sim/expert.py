"""What the logged driver does next, from wherever the ego is. This is the only view of the future."""

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.sim.geometry import norm, speed_of, to_frame, wrap_angle
from olcl_gym.sim.jit import kernel, wide
from olcl_gym.sim.scene import Scene, scene_at
from olcl_gym.sim.vehicle import MAX_ACCELERATION, MAX_CURVATURE, track
from olcl_gym.sim.world import EMPTY, STARTING, World

EXPERT_STEPS = 40  # of the log, that the tracker sees when it finds the expert's command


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


@kernel
def expert_actions(world: World, plans: Array, commands: Array) -> None:
    """Each env's logged plan, (B, H, 3), and the command that tracks it, (B, 2)."""
    for index in range(len(world.envs)):
        env = world.envs[index]
        if env.status != EMPTY and env.status != STARTING:
            ego = world.ego[index, env.step]
            logged_plan(scene_at(env.scene), ego, env.step, plans[index])
            commands[index, 0], commands[index, 1] = track(plans[index], wide(speed_of(ego)))


@kernel
def command_error(scene: Scene, step: int, command: Array, plan: Array) -> float:
    """A command's distance from the expert's at a logged step, in control units. `plan` is working space."""
    logged_plan(scene, scene.log[step], step, plan)
    acceleration, curvature = track(plan, wide(speed_of(scene.log[step])))
    return norm((command[0] - acceleration) / MAX_ACCELERATION, (command[1] - curvature) / MAX_CURVATURE)
