"""Have NAVSIM cache the scenes of a written data set, and score plans. This runs in the devkit's own Python.

    PYTHONPATH=NAVSIM python navsim_judge.py FOLDER OUT.json STRIDE

It scores every STRIDE-th token of navsim.yaml: `pdms` with NAVSIM v1.1 on the path, and `epdms` with v2.
"""

import json
import lzma
import os
import pickle
import sys
import tempfile
from pathlib import Path

FOLDER = Path(sys.argv[1]).resolve()
os.environ["NUPLAN_MAPS_ROOT"] = str(FOLDER / "maps")  # NAVSIM reads this when it is imported

import numpy as np  # noqa: E402
import yaml  # noqa: E402
from navsim.common.dataclasses import SceneFilter, Trajectory  # noqa: E402
from navsim.common.dataloader import SceneLoader  # noqa: E402
from navsim.evaluate.pdm_score import pdm_score  # noqa: E402
from navsim.planning.metric_caching.metric_cache_processor import MetricCacheProcessor  # noqa: E402
from navsim.planning.scenario_builder.navsim_scenario import NavSimScenario  # noqa: E402
from navsim.planning.simulation.planner.pdm_planner.scoring import pdm_scorer  # noqa: E402
from navsim.planning.simulation.planner.pdm_planner.simulation.pdm_simulator import PDMSimulator  # noqa: E402
from nuplan.planning.simulation.trajectory.trajectory_sampling import TrajectorySampling  # noqa: E402

SAMPLING, TIMES = TrajectorySampling(num_poses=40, interval_length=0.1), np.arange(1, 9) / 2
IS_V2 = hasattr(pdm_scorer.PDMScorerConfig, "lane_keeping_weight")
NAMES = {
    "no_at_fault_collisions": "nc",
    "drivable_area_compliance": "dac",
    "driving_direction_compliance": "ddc",
    "ego_progress": "ep",
    "time_to_collision_within_bound": "ttc",
    "comfort": "comfort",
    "traffic_light_compliance": "tlc",
    "lane_keeping": "lk",
    "history_comfort": "hc",
}


def along(poses, distances, left=0.0):
    """Poses at these distances along the logged path, which runs straight on, and to its left."""
    onward = poses[-1] + 200 * np.array([np.cos(poses[-1, 2]), np.sin(poses[-1, 2]), 0])
    path = np.vstack([np.zeros(3), poses, onward])
    arcs = np.append(0, np.hypot(*np.diff(path[:, :2], axis=0).T).cumsum())
    x, y, heading = (np.interp(distances, arcs, column) for column in (*path.T[:2], np.unwrap(path[:, 2])))
    turn = np.arctan2(np.gradient(left + 0 * x), np.maximum(np.gradient(distances), 1))
    return np.column_stack([x - left * np.sin(heading), y + left * np.cos(heading), heading + turn])


def plans(scene, rng):
    """The log; slower, faster and swerving drives along it; straight on; an arc; and a hard stop."""
    logged = scene.get_future_trajectory(8).poses.astype(float)
    speed = float(scene.frames[3].ego_status.ego_velocity[0])

    def travel(acceleration):
        times = np.minimum(TIMES, max(speed, 0) / -acceleration) if acceleration < 0 else TIMES
        return speed * times + acceleration * times**2 / 2

    aside, curvature = np.minimum(TIMES / 2.5, 1) * rng.choice([-1, 1]), rng.uniform(-0.04, 0.04)
    turned = curvature * travel(1.0)
    return [
        logged,
        along(logged, travel(rng.uniform(-1.5, -0.3))),
        along(logged, travel(rng.uniform(0.3, 1.2))),
        along(logged, travel(rng.uniform(1.5, 3.5))),
        along(logged, travel(rng.uniform(0, 1)), aside * rng.uniform(0.4, 1.3)),
        along(logged, travel(rng.uniform(0, 1.5)), -aside * rng.uniform(2, 4)),
        np.column_stack([travel(0.0), 0 * TIMES, 0 * TIMES]),
        np.column_stack([np.sin(turned) / curvature, (1 - np.cos(turned)) / curvature, turned]),
        along(logged, travel(rng.uniform(-7, -3))),
    ]


def cached(scenario, folder):
    if IS_V2:
        return MetricCacheProcessor(folder, True, SAMPLING).compute_metric_cache(scenario)
    with lzma.open(MetricCacheProcessor(folder, True).compute_metric_cache(scenario).file_name) as stream:
        return pickle.load(stream)


def scored(cache, plan):
    scorer = pdm_scorer.PDMScorer(SAMPLING)
    arguments = cache, Trajectory(plan), SAMPLING, PDMSimulator(SAMPLING), scorer
    if IS_V2:
        from navsim.traffic_agents_policies.log_replay_traffic_agents import LogReplayTrafficAgents

        score, result = "epdms", pdm_score(*arguments, LogReplayTrafficAgents(SAMPLING))[0].iloc[0].to_dict()
    else:
        score, result = "pdms", vars(pdm_score(*arguments))
    values = {f"{score}_{NAMES[name]}": value for name, value in result.items() if name in NAMES}
    values[score] = result["pdm_score" if IS_V2 else "score"]
    values["planner"] = scorer._progress_raw[0] * scorer._multi_metrics[:, 0].prod()
    return {"plan": plan.tolist(), **{name: round(float(value), 5) for name, value in values.items()}}


TOKENS = yaml.safe_load((FOLDER / "navsim.yaml").read_text())["tokens"][:: int(sys.argv[3])]
LOADER = SceneLoader(FOLDER / "navsim_logs" / "mini", FOLDER, SceneFilter(frame_interval=1, tokens=TOKENS))
CASES = {}
with tempfile.TemporaryDirectory() as caches:
    for token in TOKENS:
        scene = LOADER.get_scene_from_token(token)
        cache = cached(NavSimScenario(scene, str(FOLDER / "maps"), "nuplan-maps-v1.0"), caches)
        CASES[token] = [
            scored(cache, plan.round(3)) for plan in plans(scene, np.random.default_rng(int(token, 16)))
        ]
Path(sys.argv[2]).write_text(json.dumps(CASES, separators=(",", ":")).replace('{"plan"', '\n{"plan"') + "\n")
