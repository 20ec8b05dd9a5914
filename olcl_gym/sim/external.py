"""How a simulator other than the built-in engine writes the coming step into the world."""

from olcl_gym.conventions import Array
from olcl_gym.kernels.geometry import set_heading
from olcl_gym.kernels.jit import kernel
from olcl_gym.sim.vehicle import follow_ground
from olcl_gym.sim.world import RUNNING, World, end_frame, next_frame_start, scene_of


@kernel
def place_egos(world: World, motions: Array) -> None:
    """Move each running env's ego to its row of `motions`, (B, 5): x, y, heading, vx and vy."""
    for index in range(len(world.envs)):
        env, ego, motion = world.envs[index], world.ego[index], motions[index]
        if env.status == RUNNING:
            ego[env.step + 1] = ego[env.step]
            after = ego[env.step + 1]
            after.x, after.y, after.vx, after.vy = motion[0], motion[1], motion[3], motion[4]
            set_heading(after, motion[2])
            follow_ground(scene_of(world, index), ego[env.step], after)


@kernel
def place_traffic(world: World, index: int, frame: Array) -> None:
    """Set one running env's coming frame. Cosines and sines are worked out from the headings.

    The caller checks that values are finite, and that each track appears once and is one of the scene's.
    """
    start = next_frame_start(world, world.envs[index])
    out = world.traffic[index][start:]
    for place in range(len(frame)):
        out[place] = frame[place]
        set_heading(out[place], frame[place].heading)
    end_frame(world, index, start, len(frame))
