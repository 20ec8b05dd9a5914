"""Run in the devkit's Python: its own simulation and scores of a written data set, as it configures them.

python devkit_simulation.py FOLDER OUT.npz PLANNER:MODE[:TOKEN,...] ...

For each scenario and run, the file gets `TOKEN/PLANNER/MODE/NAME` with these names:
    scores: (9,) in the order of `SCORES`.
    ego: (T, 4) x, y, heading and speed of the box centre. Places count from the ego's start.
    tracks, others: In reactive, the (N,) tokens of the vehicles, and the same for them: (T, N, 4), or NaN.
    failure: In place of those, why the devkit stopped. Its traffic can fail at dead ends, and its IDM
        planner needs a route of two road blocks.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import nuplan
from hydra.utils import instantiate
from nuplan.common.actor_state.tracked_objects_types import TrackedObjectType
from nuplan.planning.scenario_builder.nuplan_db.nuplan_scenario_builder import NuPlanScenarioBuilder
from nuplan.planning.scenario_builder.nuplan_db.nuplan_scenario_utils import ScenarioMapping
from nuplan.planning.scenario_builder.scenario_filter import ScenarioFilter
from nuplan.planning.script.builders.metric_builder import build_metrics_engines
from nuplan.planning.simulation.controller.motion_model.kinematic_bicycle import KinematicBicycleModel
from nuplan.planning.simulation.controller.two_stage_controller import TwoStageController
from nuplan.planning.simulation.runner.simulations_runner import SimulationRunner
from nuplan.planning.simulation.simulation import Simulation
from nuplan.planning.simulation.simulation_setup import SimulationSetup
from nuplan.planning.simulation.simulation_time_controller.step_simulation_time_controller import (
    StepSimulationTimeController,
)
from nuplan.planning.utils.multithreading.worker_sequential import Sequential
from omegaconf import OmegaConf

CONFIG = Path(nuplan.__file__).parent / "planning/script/config"
OBSERVATIONS = {"nonreactive": "box_observation", "reactive": "idm_agents_observation"}
SCORES = [
    "score",
    "no_ego_at_fault_collisions",
    "time_to_collision_within_bound",
    "drivable_area_compliance",
    "driving_direction_compliance",
    "speed_limit_compliance",
    "ego_is_comfortable",
    "ego_progress_along_expert_route",
    "ego_is_making_progress",
]


def config(name):
    return OmegaConf.load(CONFIG / f"{name}.yaml")


def scenarios(folder, tokens):
    mapping = config("common/scenario_builder/scenario_mapping/nuplan_scenario_mapping").scenario_map
    logs, maps = str(folder / "nuplan-v1.1/splits/mini"), str(folder / "maps")
    mapping = ScenarioMapping(OmegaConf.to_container(mapping), 0.5)
    builder = NuPlanScenarioBuilder(
        logs, maps, logs, None, "nuplan-maps-v1.0", verbose=False, scenario_mapping=mapping
    )
    tokens = tokens or list(OmegaConf.load(folder / "nuplan.yaml").scenario_tokens)
    chosen = ScenarioFilter(
        None, tokens, *[None] * 6, expand_scenarios=False, remove_invalid_goals=True, shuffle=False
    )
    return builder.get_scenarios(chosen, Sequential())


def simulate(scenario, planner, mode):
    given = {"scenario": scenario} if planner == "log_future" else {}
    planner = instantiate(config(f"simulation/planner/{planner}_planner")[f"{planner}_planner"], **given)
    tracker = instantiate(config("simulation/ego_controller/tracker/lqr_tracker"))
    controller = TwoStageController(scenario, tracker, KinematicBicycleModel(scenario.ego_vehicle_parameters))
    observations = instantiate(config(f"simulation/observation/{OBSERVATIONS[mode]}"), scenario=scenario)
    clock = StepSimulationTimeController(scenario)
    simulation = Simulation(SimulationSetup(clock, observations, controller, scenario))
    SimulationRunner(simulation, planner).run()
    return simulation.history


def score(scenario, history, mode, scratch):
    name, metrics = f"closed_loop_{mode}_agents", {}
    for group in config(f"common/simulation_metric/simulation_{name}").defaults:
        for level, files in group.items():
            metrics[level] = OmegaConf.merge(
                *(config(f"common/simulation_metric/{level}/{each}") for each in files)
            )
    settings = {"output_dir": scratch, "metric_dir": "metrics", "selected_simulation_metrics": None}
    engines = build_metrics_engines(OmegaConf.create({**settings, "simulation_metric": metrics}), [scenario])
    results = engines[scenario.scenario_type].compute_metric_results(history, scenario)
    values = {metric: found[0].metric_score for metric, found in results.items()}
    weights = config(f"simulation/metric_aggregator/{name}_weighted_average")[f"{name}_weighted_average"]
    aggregator = instantiate(weights, file_name="scores", aggregator_save_path=Path(scratch))
    aggregator._compute_scenario_score({scenario.token: values})
    return np.array([values[part] for part in SCORES], float)


def paths(history, mode):
    start = history.data[0].ego_state.center

    def row(pose, speed):
        return pose.x - start.x, pose.y - start.y, pose.heading, speed

    ego = [
        row(ego.center, ego.dynamic_car_state.rear_axle_velocity_2d.x) for ego in history.extract_ego_state
    ]
    if mode == "nonreactive":
        return {"ego": np.float32(ego)}
    frames = [
        {
            car.track_token: row(car.center, car.velocity.magnitude())
            for car in sample.observation.tracked_objects
            if car.tracked_object_type == TrackedObjectType.VEHICLE
        }
        for sample in history.data
    ]
    others = [[frame.get(token, [np.nan] * 4) for token in frames[0]] for frame in frames]
    others = np.float32(others).reshape(len(frames), -1, 4)
    return {"ego": np.float32(ego), "tracks": np.array(list(frames[0]), str), "others": others}


def main(folder, out, *runs):
    saved = {}
    for planner, mode, *tokens in (run.replace(",", ":").split(":") for run in runs):
        for scenario in scenarios(Path(folder).resolve(), tokens):
            try:
                history = simulate(scenario, planner, mode)
            except AssertionError as error:
                saved[f"{scenario.token}/{planner}/{mode}/failure"] = str(error)
                continue
            with tempfile.TemporaryDirectory() as scratch:
                arrays = {"scores": score(scenario, history, mode, scratch), **paths(history, mode)}
            saved.update({f"{scenario.token}/{planner}/{mode}/{name}": arrays[name] for name in arrays})
    np.savez_compressed(out, **saved)


if __name__ == "__main__":
    main(*sys.argv[1:])
