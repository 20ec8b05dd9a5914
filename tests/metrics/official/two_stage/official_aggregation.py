"""Print NAVSIM's own scores of the random groups, as official_aggregation.json holds them.

Run this in a Python that has NAVSIM v2 and the nuPlan devkit.
"""

import json
import sys
from unittest import mock

import numpy as np
import pandas as pd
from groups import GROUPS, PARTS, random_group
from navsim.planning.simulation.planner.pdm_planner.utils.pdm_enums import StateIndex
from nuplan.planning.simulation.trajectory.trajectory_sampling import TrajectorySampling

# The script also imports agents and worker pools. They need torch and Ray, and play no part in its sums.
for module in "navsim.agents.abstract_agent", "navsim.planning.script.builders.worker_pool_builder":
    sys.modules[module] = mock.Mock()
from navsim.planning.script import run_pdm_score as official  # noqa: E402


def row(token, frame, time):
    states = np.zeros((41, StateIndex.size()))
    states[:, StateIndex.ACCELERATION_X], states[:, StateIndex.HEADING] = (
        frame["acceleration"],
        frame["heading"],
    )
    x, y = frame["place"]
    return {
        "token": token,
        "start_time": time,
        "ego_simulated_states": states,
        "endpoint_x": x,
        "endpoint_y": y,
        "start_point_x": x,
        "start_point_y": y,
        "multiplicative_metrics_prod": np.prod([frame[name] for name in PARTS[:4]]),
        "weighted_metrics": np.array([frame[name] for name in PARTS[4:]] + [0.0]),
        "weighted_metrics_array": np.array([5.0, 5.0, 2.0, 2.0, 2.0]),
        **{name: float(frame[name]) for name in PARTS},
    }


def scores(group):
    tokens = [(f"now {index}", f"previous {index}") for index in range(len(group))]
    rows = [
        row(tokens[index][chain], pair[chain], -0.5 * chain)
        for index, pair in enumerate(group)
        for chain in (0, 1)
    ]
    mapping, sampling = {tokens[0]: tokens[1:]}, TrajectorySampling(num_poses=40, interval_length=0.1)
    table = official.compute_final_scores(
        official.create_scene_aggregators(mapping, pd.DataFrame(rows), sampling)
    )
    columns = ["score", *PARTS, "two_frame_extended_comfort"]
    combined, one, two = official.calculate_individual_mapping_scores(
        table[["token", "weight", *columns]], mapping
    )
    return [round(value, 9) for value in (combined["score"], *one[columns], *two[columns])]


print(json.dumps([scores(random_group(seed)) for seed in range(GROUPS)]))
