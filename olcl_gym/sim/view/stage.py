"""The stage that fills a batch of planner's views."""

import numpy as np

from olcl_gym.kernels.bundle import bundle_at
from olcl_gym.kernels.geometry import from_frame, rotate_into
from olcl_gym.kernels.jit import kernel, wide
from olcl_gym.kernels.records import STATE
from olcl_gym.kernels.routes import route_point
from olcl_gym.sim.contacts import AXLE_SHARE
from olcl_gym.sim.roads import ground_near, underside
from olcl_gym.sim.view.arrays import BUCKETS, MAP_RANGE, Viewer, Views
from olcl_gym.sim.view.guide import Guide
from olcl_gym.sim.view.objects import past_frame, view_ego, view_objects, view_statics
from olcl_gym.sim.view.roads import driving_command, view_map, view_route, view_stops
from olcl_gym.sim.world import ENDED, RUNNING, World, scene_of

_views_at, _viewer_at, _guide_at = bundle_at(Views), bundle_at(Viewer), bundle_at(Guide)


@kernel
def fill_views(world: World, address: int, first: int, end: int) -> int:
    """View envs `first` to `end` into the world's output, a packed `Views`. `address` is a `Viewer`'s.

    The rows of envs that hold no episode are left as they are.
    """
    views, viewer, origin = _views_at(world.output[0]), _viewer_at(address), np.empty(1, STATE)
    memory = np.empty((3, 0), np.uint32)
    for index in range(first, end):
        env = world.envs[index]
        if env.status != RUNNING and env.status != ENDED:
            continue
        scene, guide = scene_of(world, index), _guide_at((viewer.guides[index, 0], viewer.guides[index, 1]))
        room = max(len(guide.begins_shape), len(guide.ids), len(scene.stop_lines)) + BUCKETS + 2
        if room > memory.shape[1]:
            memory = np.empty((3, 2 * room), np.uint32)
        work = memory[0].view(np.float32), memory[1], memory[2]

        ego, arc = world.ego[index, env.step], wide(world.events[index].arc)
        lever = AXLE_SHARE * ego.length if viewer.rear_axle else 0.0
        origin[0] = ego
        pose = origin[0]
        pose.x, pose.y = from_frame(ego, -lever, 0.0)
        arc -= lever * rotate_into(route_point(scene.route, arc), ego.cos, ego.sin)[0]

        view_ego(views, index, scene, world.ego[index][: env.step + 1], pose, lever, viewer.stride)
        view_objects(views, viewer, world, index, scene, guide, pose, work)
        view_statics(views, viewer, index, past_frame(world, index, scene, env.step), guide, pose, work)
        ground = wide(ground_near(scene, wide(ego.x), wide(ego.y), underside(ego)))
        lights, sight = scene.light_states[env.step], (pose, ground, wide(viewer.metres[MAP_RANGE]))
        view_stops(views, index, lights, scene, sight, work)
        view_route(views, viewer, index, scene.route, arc, pose)
        view_map(views, index, lights, guide, sight, work)
        command = driving_command(guide, scene.route, arc, pose, work[0])
        for place in range(views.command.shape[1]):
            views.command[index, place] = place == command
    return 0
