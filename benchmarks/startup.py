"""How long users wait in a new process: first ever, with no compiled kernels, and warm."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Result

FIRST_STEP = """
import gymnasium as gym, olcl_gym
env = gym.make("olcl/Drive-v0")
env.reset(seed=0)
env.step(env.action_space.sample())
"""
DEMO = [Path(sys.executable).with_name("olcl"), "eval", "--out", "demo", "--overwrite"]


def cold_and_warm(command):
    """The wall time of a command with an empty kernel cache, and its best of two after that."""
    with tempfile.TemporaryDirectory() as folder:
        times = []
        for _ in range(3):
            start = time.perf_counter()
            environment = {**os.environ, "NUMBA_CACHE_DIR": folder}
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
            times.append(time.perf_counter() - start)
    return times[0], min(times[1:])


def run():
    for name, command, cold_target, warm_target in [
        ("From `import` to the first step", [sys.executable, "-c", FIRST_STEP], 20, 1.5),
        ("`make demo` after installation", DEMO, 120, 20),
    ]:
        cold, warm = cold_and_warm(command)
        yield Result(f"{name}, first ever", cold, "s", at_most=cold_target)
        yield Result(f"{name}, warm", warm, "s", at_most=warm_target)
