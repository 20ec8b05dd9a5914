"""Run the real evaluator over many routes in one process, for `test_real_towns.py`.

It is `olcl_evaluator.py` with these changes. What depends only on the town is computed once. All parked
cars near the route are spawned before the first tick, and the bridge reports them at any distance. Each
route ends after its first tick.
"""

import functools
import itertools

import numpy as np
import olcl_actors
import olcl_evaluator
import olcl_wire
from agents.navigation.global_route_planner import GlobalRoutePlanner
from leaderboard.scenarios import route_scenario, scenario_manager
from leaderboard.utils import parked_vehicles, route_manipulation

NEAR = 30.0  # m from the route to a parking slot

wire = olcl_wire.Wire.inherited()
olcl_wire.Wire.inherited = lambda: wire
olcl_actors.RANGE, olcl_actors.HEIGHT_RANGE = 1000.0, 60.0
build_planner = GlobalRoutePlanner.__init__
read_reference = route_manipulation._get_latlon_ref
references = {}


@functools.lru_cache(maxsize=3)
def planner_state(town, resolution):
    planner = object.__new__(GlobalRoutePlanner)
    build_planner(planner, town, resolution)
    return vars(planner)


def reference(world):
    name = world.get_map().name
    references[name] = references.get(name) or read_reference(world)
    return references[name]


def near_slots(scenario):
    route = np.array([olcl_actors.xyz(pose.location) for pose, _ in scenario.route])
    slots = getattr(parked_vehicles, scenario.map.name, [])
    scenario.available_parking_locations = [
        slot
        for slot in slots
        if abs(slot["location"][0] - route[0, 0]) < 300
        and np.linalg.norm(route - slot["location"], axis=1).min() < NEAR
    ]


def run_scenario(manager):
    manager._watchdog = manager._agent_watchdog = scenario_manager.Watchdog(3600)
    manager._running = True
    manager.start_system_time = manager.start_game_time = 0.0
    manager._scenario_thread = type("Idle", (), {"join": lambda: None})
    for _ in range(12):  # each call spawns every second slot
        manager.scenario.spawn_parked_vehicles(manager.ego_vehicles[0])
    while True:
        manager._tick_scenario()


# The bridge receives twice on a route: its settings, which come from the test, and then a control.
answers = itertools.cycle([wire.receive, lambda: {"control": None}])
wire.receive = lambda: next(answers)()
GlobalRoutePlanner.__init__ = lambda self, *arguments: vars(self).update(planner_state(*arguments))
route_manipulation._get_latlon_ref = reference
route_scenario.RouteScenario._get_parking_slots = near_slots
scenario_manager.ScenarioManager.run_scenario = run_scenario
olcl_evaluator.main()
