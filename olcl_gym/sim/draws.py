"""Draw each env's next scene inside the step, so that resets need neither Python nor the GIL."""

import dataclasses

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.kernels.bundle import Bundle, array_field, bundle_at, integer_field
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.kernels.memory import next_random
from olcl_gym.kernels.records import record
from olcl_gym.scenarios.layout.blocks import checked_mission
from olcl_gym.sim.world import DRAWING, STARTING, UNPREPARED, World, scene_of

# Where one scene of a source is. Both addresses are 0 until it is prepared.
PLACE = record(
    shared="i8",  # the address of its SharedScene, or of its block in a mapped store
    mission="i8",  # the address of its Mission, which is 0 until such a block has been checked
    size="i8",  # bytes of that block
)

# How one env draws.
DRAWER = record(
    next_double="i8",  # the addresses of its NumPy bit generator's function and state
    state="i8",
    item="i8",  # the scene that it drew last, or -1
    uses_left="i8",  # further episodes in that scene
    start_step="i8",  # of its next episode, or -1 for the scenario's own
    seed="i8",  # of its next episode
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Draws(Bundle):
    """The S scenes that B envs draw from."""

    places: Array = array_field(PLACE)  # (S,)
    cumulative_weights: Array = array_field("f8")  # (S,), or empty for equal chances
    drawers: Array = array_field(DRAWER)  # (B,)
    start_noise: Array = array_field("f8")  # (3,) m, rad and m/s, or empty
    start_step: int = integer_field()  # of episodes whose reset named none, or -1
    episodes_per_scene: int = integer_field()
    unprepared: Array = array_field("?")  # (1,) whether some env now waits for Python


_draws_at = bundle_at(Draws)


@kernel
def draw_scenes(world: World, address: int, first: int, end: int) -> int:
    """The stage that gives a scene to each env that is to draw one. `address` is that of the `Draws`."""
    draws = _draws_at(address)
    for index in range(first, end):
        env, drawer = world.envs[index], draws.drawers[index]
        if env.status == DRAWING:
            if drawer.uses_left <= 0:
                drawer.item, drawer.uses_left = (
                    draw_item(
                        len(draws.places),
                        draws.cumulative_weights,
                        next_random(drawer.next_double, drawer.state),
                    ),
                    draws.episodes_per_scene,
                )
            drawer.uses_left -= 1
        elif env.status != UNPREPARED:
            continue
        if not _load(world, index, draws):
            env.status, draws.unprepared[0] = UNPREPARED, True
            continue
        env.status, drawer.start_step = STARTING, draws.start_step
        env.seed, drawer.seed = drawer.seed, drawer.seed + 1
        for part in range(3):
            env.start_offset[part] = 0.0
        for part in range(len(draws.start_noise)):
            env.start_offset[part] = (
                2 * next_random(drawer.next_double, drawer.state) - 1
            ) * draws.start_noise[part]
    return 0


@inline
def draw_item(count: int, weights: Array, chance: float) -> int:
    """The item that a random number from 0 to 1 stands for. `weights` are cumulative, or empty if equal."""
    if not len(weights):
        return int(chance * count)
    return min(np.searchsorted(weights, chance * weights[-1], side="right"), len(weights) - 1)


@inline
def _load(world: World, index: int, draws: Draws) -> bool:
    """Point an env at the scene that it drew. Returns whether that is ready, fits, and is long enough."""
    env, drawer = world.envs[index], draws.drawers[index]
    place = draws.places[drawer.item]
    if place.shared and not place.mission:
        # Two threads may check a block at once, and then both write the same address.
        offset = checked_mission(place.shared, place.size)
        place.mission = place.shared + offset if offset else 0
    if not place.mission:
        return False
    env.shared, env.mission = place.shared, place.mission
    scene = scene_of(world, index)
    env.start = scene.own_start if drawer.start_step < 0 else drawer.start_step
    fits = len(scene.log) <= world.ego.shape[1] and len(scene.state_at) <= world.drivers.shape[1]
    return fits and env.start < scene.log_end
