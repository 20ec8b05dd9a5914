"""The official scores and the `pdm` baseline, on real scenes and one core."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import DATA, Result, real_scenarios, seconds
from olcl_gym.agents.baselines import baseline
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.factory import make_simulator
from olcl_gym.metrics import measure, select
from olcl_gym.metrics.official import episode_scores, score_plans, wosac_scores
from olcl_gym.scenarios import open_scenarios
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.scene import Scene

STEPS = 80
CANDIDATES = 1024


def drives(scenes: list[Scene], name: str, mode: str) -> list[Drive]:
    """One baseline's episodes."""
    policy = baseline(name)
    simulator = make_simulator(Settings(mode=mode, terminate_on=(), **policy.env_settings), len(scenes))
    policy.attach(simulator)
    for index, scene in enumerate(scenes):
        simulator.load(index, scene)
    simulator.reset()
    for _ in range(STEPS):
        simulator.step(policy.predict(None)[0])
    return [simulator.drive(index) for index in range(len(scenes))]


def milliseconds(episodes: list[Drive], family: str, first_policy: bool = False) -> float:
    """The time to score one episode. The first policy on a scene also pays for what all of them share."""
    metrics = select([family])

    def score() -> None:
        for drive in episodes:
            scene = drive.scene
            if first_policy:
                mission = dataclasses.replace(scene.mission, route=scene.route.copy())
                scene = dataclasses.replace(
                    scene, scenario=dataclasses.replace(scene.scenario), mission=mission
                )
            measure(dataclasses.replace(drive, scene=scene), metrics)

    return 1e3 * seconds(score) / len(episodes)


def candidates() -> np.ndarray:
    """A fan of arcs at speeds up to 20 m/s."""
    speeds, curvatures = (
        np.random.default_rng(0).uniform([0, -0.02], [20, 0.02], (CANDIDATES, 2)).T[..., None]
    )
    headings = curvatures * speeds * np.arange(1, 41) / 10
    return np.dstack([np.sin(headings) / curvatures, (1 - np.cos(headings)) / curvatures, headings])


def run() -> Iterator[Result]:
    scenes = [prepare(scenario) for scenario in real_scenarios()]
    opened, closed = drives(scenes, "idm", "open_loop"), drives(scenes, "idm", "reactive")
    plans = np.mean([len(scores.steps) for scores in map(episode_scores, opened) if scores])
    for name, first in ("first policy", True), ("later policies", False):
        yield Result(
            f"PDMS and EPDMS, {name}", milliseconds(opened, "navsim", first) / plans, "ms/plan", at_most=1
        )
    fan, some = candidates(), scenes[::10]
    batch = seconds(lambda: [score_plans(scene, fan) for scene in some], 2) / len(some)
    yield Result(f"PDMS and EPDMS, {CANDIDATES} candidates", 1e3 * batch / CANDIDATES, "ms/plan", at_most=1)
    yield Result("nuPlan open-loop score", milliseconds(opened, "nuplan"), "ms/episode")
    yield Result("nuPlan closed-loop score", milliseconds(closed, "nuplan", True), "ms/episode", at_most=2)
    yield Result("Driving Score", milliseconds(closed, "bench2drive_style", True), "ms/episode")

    driving = seconds(lambda: drives(scenes, "pdm", "reactive"), 2)
    yield Result(
        "pdm in reactive, simulation included", STEPS * len(scenes) / driving, "plans/s", at_least=500
    )

    scenario = next(iter(open_scenarios(DATA / "womd" / "tfrecord" / "motion_data_one_scenario.tfrecord")))
    stored = np.load(DATA / "expected" / f"wosac_rollouts_{scenario.id}.npz")
    poses, ids = np.stack([stored[name] for name in ("x", "y", "z", "heading")], axis=3), stored["object_id"]
    wosac = seconds(lambda: wosac_scores(scenario, poses, ids, source_frame=True))
    yield Result("WOSAC, 32 rollouts of 50 objects", wosac, "s", at_most=0.5)
    yield Result("WOSAC of one drive", milliseconds(closed[::10], "wosac"), "ms/episode")
