"""The situations of the suite, and the scene that each index stands for."""

import operator
from collections.abc import Callable
from random import Random

from olcl_gym.conventions import ABILITIES
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.suite import crossings, hazards, merging, overtaking
from olcl_gym.scenarios.suite.playing import play
from olcl_gym.scenarios.suite.stage import Stage

SPLITS = ("train", "test")
MAX_DRAWS = 200  # most scenes take one
MERGING, OVERTAKING, EMERGENCY_BRAKE, GIVE_WAY, TRAFFIC_SIGNS = ABILITIES

# Each run of five starts with the five abilities in turn, so that even a few scenes cover them all.
_CATALOGUE: tuple[tuple[Callable[[Stage], None], *tuple[str, ...]], ...] = (
    (merging.on_ramp_merge, MERGING),
    (overtaking.construction_zone, OVERTAKING),
    (hazards.pedestrian_dart, EMERGENCY_BRAKE),
    (crossings.unprotected_left, GIVE_WAY, MERGING, TRAFFIC_SIGNS),
    (crossings.red_light, TRAFFIC_SIGNS),
    (merging.lane_change, MERGING),
    (overtaking.double_parked, OVERTAKING),
    (hazards.hard_brake, EMERGENCY_BRAKE),
    (hazards.invading_turn, GIVE_WAY),
    (crossings.all_way_stop, TRAFFIC_SIGNS, GIVE_WAY),
    (merging.highway_cut_in, MERGING),
    (overtaking.pass_cyclists, OVERTAKING),
    (crossings.red_light_runner, EMERGENCY_BRAKE, TRAFFIC_SIGNS),
    (hazards.zebra_crossing, GIVE_WAY),
    (crossings.t_junction_merge, TRAFFIC_SIGNS, MERGING),
    (merging.parking_exit, MERGING),
    (overtaking.slow_truck, OVERTAKING),
    (hazards.parking_cut_in, EMERGENCY_BRAKE),
    (hazards.emergency_vehicle, GIVE_WAY),
    (crossings.green_light, TRAFFIC_SIGNS),
    (merging.highway_exit, MERGING),
    (overtaking.accident, OVERTAKING),
    (hazards.traffic_jam, EMERGENCY_BRAKE),
    (crossings.turn_across_crosswalk, GIVE_WAY, TRAFFIC_SIGNS),
    (crossings.crossing_cyclists, TRAFFIC_SIGNS, GIVE_WAY),
)
# Each situation's name and the abilities that it tests, in the order in which they come round.
SITUATIONS = {set_up.__name__: tuple(abilities) for set_up, *abilities in _CATALOGUE}


def scenario_id(index: int, split: str = "test", seed: int = 0) -> str:
    """The id of a scene, such as `test-0-00003-unprotected_left`, without generating it."""
    index, seed = operator.index(index), operator.index(seed)
    if split not in SPLITS:
        raise SettingsError(f"The built-in suite has no split {split!r}. Choose 'train' or 'test'.")
    if index < 0 or seed < 0:
        raise SettingsError(f"The built-in suite's index and seed start at 0. Got {index=}, {seed=}.")
    return f"{split}-{seed}-{index:05d}-{_CATALOGUE[index % len(_CATALOGUE)][0].__name__}"


def generate(index: int, split: str = "test", seed: int = 0) -> Scenario:
    """One scene of the built-in suite. It depends on these arguments alone.

    Args:
        index: Any number from 0. The situations come round in turn.
        split: "train" or "test", which have no scene in common.
        seed: Another seed gives another suite of the same situations.
    """
    id = scenario_id(index, split, seed)
    set_up, *abilities = _CATALOGUE[index % len(_CATALOGUE)]
    rng = Random(id)
    for _ in range(MAX_DRAWS):
        stage = Stage(rng)
        set_up(stage)
        if scenario := play(stage, id, (set_up.__name__, *abilities), EMERGENCY_BRAKE in abilities):
            return scenario
    raise RuntimeError(f"Found no safe drive for the built-in scene {id}. This is a bug in olcl-gym.")
