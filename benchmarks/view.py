"""The time of an env step with the planner's view, on the real set, resets included."""

import tempfile
import time
from pathlib import Path

from benchmarks.envs import ROUNDS, env_timer
from benchmarks.harness import Result, real_scenarios, repeated_real_set
from olcl_gym.engine.guides import guide_to
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.view.atlas import Resolution

PERCEPTION = {"perception_noise": (0.2, 0.05, 0.3), "drop_objects": 0.1, "occlusion": True}


def step_time(name, num_envs, at_most=None, **arguments):
    timer = env_timer(num_envs, **{"observation": "scene", **arguments})
    for _ in range(ROUNDS):  # until each map has been prepared
        timer()
    return Result(name, 1e6 / max(timer() for _ in range(ROUNDS)), "µs a step", at_most=at_most)


def preparing():
    scenes, resolution = list(map(prepare, real_scenarios())), Resolution(19, 10, 20.0, 10)
    guide_to(scenes.pop(), resolution)
    start = time.perf_counter()
    for scene in scenes:
        guide_to(scene, resolution)
    return Result("Preparing a scene for the view", 1e3 * (time.perf_counter() - start) / len(scenes), "ms")


def run():
    yield step_time("Default view, 256 envs", 256, at_most=25)
    yield step_time("Default view, 256 envs, reactive", 256, at_most=25, mode="reactive")
    yield step_time("Default view, 2,048 envs", 2048, at_most=25)
    yield step_time("Default view, 256 envs, two threads", 256, threads=2)
    yield step_time("Default view, one env", None)
    yield step_time("Default view, 256 envs, noise, drops and occlusion", 256, **PERCEPTION)
    yield step_time("Vector, 256 envs, noise, drops and occlusion", 256, observation="vector", **PERCEPTION)
    yield preparing()
    with tempfile.TemporaryDirectory() as folder:
        store = repeated_real_set(Path(folder) / "scenes.olcl", 1000)
        # Scenes with equal maps share their preparation, so these have none alive that they could share.
        real_scenarios.cache_clear()
        for episodes in 1, 10:
            name = f"Default view, 16 envs, a store that outgrows cache_mb, episodes_per_scene={episodes}"
            yield step_time(
                name, 16, scenarios=store, cache_mb=0, episodes_per_scene=episodes, terminate_on=()
            )
