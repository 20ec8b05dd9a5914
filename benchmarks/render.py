"""Pictures and the bev observation on the real set, and the videos and TensorBoard logs of a run."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np

import olcl_gym
from benchmarks.harness import Result, real_scenarios, seconds
from benchmarks.report import SCENES, enlarged
from olcl_gym.eval.tensorboard import log_run
from olcl_gym.eval.videos import episode_video

STEPS, BATCH = 80, 256


def frame_rate(scenario: object, mode: str) -> float:
    """Frames a second through `env.render()` in a new env, so that painting the map counts too."""

    def episode() -> None:
        with gym.make(
            "olcl/Drive-v0",
            scenarios=scenario,
            mode=mode,
            action="trajectory",
            terminate_on=(),
            render_mode="rgb_array",
        ) as env:
            env.reset()
            for _ in range(STEPS):
                env.step(env.unwrapped.expert_action())
                env.render()

    return STEPS / seconds(episode, 1)


def bev_rate(threads: int) -> float:
    envs = gym.make_vec(
        "olcl/Drive-v0", BATCH, scenarios=real_scenarios(), observation="bev", threads=threads
    )
    envs.reset(seed=0)

    def steps() -> None:
        for _ in range(20):
            envs.step(np.zeros((BATCH, 2), np.float32))

    return 20 * BATCH / seconds(steps, 3)


def run() -> Iterator[Result]:
    for mode in "open_loop", "reactive":
        rates = [frame_rate(scenario, mode) for scenario in real_scenarios()[::3]]
        yield Result(
            f"env.render() at 512 px, {mode}, median scene", np.median(rates), "frames/s", at_least=200
        )
        yield Result(f"env.render() at 512 px, {mode}, slowest scene", min(rates), "frames/s", at_least=200)
    for threads in 1, 2:
        yield Result(f"bev, {BATCH} envs, threads={threads}", bev_rate(threads), "steps/s")

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        demo = olcl_gym.evaluate(out=folder / "run", report=False, progress=False)
        episode = demo, "idm", demo.info["scenarios"][0], 0
        for path in folder / "a.mp4", folder / "a.gif":
            took = seconds(lambda path=path: episode_video(*episode, path), 2)
            yield Result(f"{path.suffix} of 3 modes at 512 px, 8 s long", took, "s")
        yield Result("TensorBoard logs of the demo, with videos", seconds(lambda: log_run(demo), 2), "s")
        large = enlarged(demo)
        yield Result(f"those of {SCENES:,} scenes, without", seconds(lambda: log_run(large, 0), 1), "s")
