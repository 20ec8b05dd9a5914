"""Print what the nuPlan devkit and NAVSIM read from a written data set. This runs in the devkit's own Python.

python judge.py FOLDER OUT.json
"""

import json
import os
import sys
from pathlib import Path

FOLDER = Path(sys.argv[1]).resolve()
os.environ["NUPLAN_MAPS_ROOT"] = str(FOLDER / "maps")  # NAVSIM reads this when it is imported

import navsim.planning.simulation.planner.pdm_planner.observation.pdm_occupancy_map as occupancy  # noqa: E402
import nuplan  # noqa: E402
import yaml  # noqa: E402
from navsim.common.dataclasses import SceneFilter  # noqa: E402
from navsim.common.dataloader import SceneLoader  # noqa: E402
from navsim.planning.metric_caching.metric_cache_processor import MetricCacheProcessor  # noqa: E402
from navsim.planning.scenario_builder.navsim_scenario import NavSimScenario  # noqa: E402
from nuplan.common.actor_state.state_representation import Point2D  # noqa: E402
from nuplan.common.maps.maps_datatypes import SemanticMapLayer  # noqa: E402
from nuplan.planning.scenario_builder.nuplan_db import nuplan_scenario_builder  # noqa: E402
from nuplan.planning.scenario_builder.nuplan_db.nuplan_scenario_utils import ScenarioMapping  # noqa: E402
from nuplan.planning.scenario_builder.scenario_filter import ScenarioFilter  # noqa: E402
from nuplan.planning.simulation.trajectory.trajectory_sampling import TrajectorySampling  # noqa: E402
from nuplan.planning.utils.multithreading.worker_sequential import Sequential  # noqa: E402

MAPS, VERSION = str(FOLDER / "maps"), "nuplan-maps-v1.0"
MAPPING = "planning/script/config/common/scenario_builder/scenario_mapping/nuplan_scenario_mapping.yaml"
RADIUS = 60  # m around the ego's start in which the map is reported
BOXES_EVERY = 7  # steps
PROCESSOR = MetricCacheProcessor(None, True, TrajectorySampling(num_poses=40, interval_length=0.1))


def rounded(*values):
    return [round(float(value), 4) for value in values]


def line(states):
    return [rounded(state.x, state.y) for state in states]


def ego_row(ego):
    box, velocity = ego.car_footprint, ego.dynamic_car_state.rear_axle_velocity_2d
    acceleration = ego.dynamic_car_state.rear_axle_acceleration_2d
    return rounded(
        ego.center.x,
        ego.center.y,
        ego.center.heading,
        box.length,
        box.width,
        box.height,
        velocity.x,
        acceleration.x,
    )


def box_rows(detections):
    return {
        seen.track_token: [
            seen.tracked_object_type.fullname,
            *rounded(seen.center.x, seen.center.y, seen.center.heading),
            *rounded(seen.box.length, seen.box.width, seen.box.height, seen.velocity.x, seen.velocity.y),
        ]
        for seen in detections.tracked_objects
    }


def light_rows(lights):
    return {str(light.lane_connector_id): light.status.name for light in lights}


def lane_rows(scenario):
    layers = [SemanticMapLayer.LANE, SemanticMapLayer.LANE_CONNECTOR]
    found = scenario.map_api.get_proximal_map_objects(scenario.initial_ego_state.center.point, RADIUS, layers)
    return {
        lane.id: {
            "centre": line(lane.baseline_path.discrete_path),
            "left": line(lane.left_boundary.discrete_path),
            "right": line(lane.right_boundary.discrete_path),
            "speed_limit": lane.speed_limit_mps,
            "following": [after.id for after in lane.outgoing_edges],
            "beside": [other and other.id for other in lane.adjacent_edges] if layer == layers[0] else None,
        }
        for layer in layers
        for lane in found[layer]
    }


def drivable_probes(scenario, is_inside):
    """Points on a grid around the ego's start, and whether each is drivable."""
    start = scenario.initial_ego_state.center
    points = [(start.x + 3.1 * i, start.y + 3.1 * j) for i in range(-6, 7) for j in range(-6, 7)]
    return [[*rounded(*point), bool(is_inside(Point2D(*point)))] for point in points]


def route_rows(scenario):
    """The route as logged and as PDM repairs it, and the centre line that PDM follows."""
    planner, ego = PROCESSOR._pdm_closed, scenario.initial_ego_state
    planner._map_api = scenario.map_api
    planner._load_route_dicts(scenario.get_route_roadblock_ids())
    planner._route_roadblock_correction(ego)
    planner._drivable_area_map = occupancy.PDMDrivableMap.from_simulation(scenario.map_api, ego, 100)
    return {
        "logged": scenario.get_route_roadblock_ids(),
        "repaired": list(planner._route_roadblock_dict),
        "centre": line(planner._get_discrete_centerline(planner._get_starting_lane(ego))),
    }


def nuplan_rows(scenario):
    """Steps count from 2 s before the simulation starts."""
    steps = range(scenario.get_number_of_iterations())
    past = list(scenario.get_past_tracked_objects(0, 2.0, 20))
    lights = [shown.traffic_lights for shown in scenario.get_past_traffic_light_status_history(0, 2.0, 20)]
    lights += map(scenario.get_traffic_light_status_at_iteration, steps)
    egos = [*scenario.get_ego_past_trajectory(0, 2.0, 20), *map(scenario.get_ego_state_at_iteration, steps)]
    return {
        "type": scenario.scenario_type,
        "ego": dict(enumerate(map(ego_row, egos))),
        "boxes": {
            step: box_rows(past[step] if step < 20 else scenario.get_tracked_objects_at_iteration(step - 20))
            for step in range(0, len(egos), BOXES_EVERY)
        },
        "lights": dict(enumerate(map(light_rows, lights))),
        "lanes": lane_rows(scenario),
        "route": route_rows(scenario),
        "drivable": drivable_probes(
            scenario, lambda point: scenario.map_api.is_in_layer(point, SemanticMapLayer.DRIVABLE_AREA)
        ),
    }


def navsim_rows(scenario):
    """Steps count from 1.5 s before the present. Boxes and lights are those that NAVSIM's scorer sees."""
    route = route_rows(scenario)
    area, layers = PROCESSOR._pdm_closed._drivable_area_map, SemanticMapLayer
    scored = area.get_indices_of_map_type([layers.ROADBLOCK, layers.INTERSECTION, layers.CARPARK_AREA])
    boxes = PROCESSOR._interpolate_gt_observation(scenario)
    return {
        "ego": {5 * frame: ego_row(scenario.get_ego_state_at_iteration(frame - 3)) for frame in range(14)},
        "boxes": {15 + step: box_rows(boxes[step]) for step in range(0, len(boxes), BOXES_EVERY)},
        "lights": dict(enumerate(map(light_rows, PROCESSOR._interpolate_traffic_light_status(scenario)), 15)),
        "route": route,
        "drivable": drivable_probes(
            scenario, lambda point: area.points_in_polygons(point.array[None])[scored].any()
        ),
    }


def nuplan_scenarios():
    mapping = yaml.safe_load((Path(nuplan.__file__).parent / MAPPING).read_text())
    logs = str(FOLDER / "nuplan-v1.1" / "splits" / "mini")
    builder = nuplan_scenario_builder.NuPlanScenarioBuilder(
        logs,
        MAPS,
        logs,
        None,
        VERSION,
        verbose=False,
        scenario_mapping=ScenarioMapping(mapping["scenario_map"], 0.5),
    )
    tokens = yaml.safe_load((FOLDER / "nuplan.yaml").read_text())["scenario_tokens"]
    chosen = ScenarioFilter(
        None, tokens, *[None] * 6, expand_scenarios=False, remove_invalid_goals=True, shuffle=False
    )
    return builder.get_scenarios(chosen, Sequential())


def navsim_scenarios():
    """The second token of each log."""
    tokens = yaml.safe_load((FOLDER / "navsim.yaml").read_text())["tokens"][1::6]
    loader = SceneLoader(
        FOLDER / "navsim_logs" / "mini", FOLDER, SceneFilter(frame_interval=1, tokens=tokens)
    )
    return [NavSimScenario(loader.get_scene_from_token(token), MAPS, VERSION) for token in loader.tokens]


READ = {
    "nuplan": {scenario.token: nuplan_rows(scenario) for scenario in nuplan_scenarios()},
    "navsim": {scenario.token: navsim_rows(scenario) for scenario in navsim_scenarios()},
}
Path(sys.argv[2]).write_text(json.dumps(READ, separators=(",", ":"), sort_keys=True))
