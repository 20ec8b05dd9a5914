"""How long users wait in a new process: first ever, with no compiled kernels, and warm."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Result

FIRST_STEP = """
import time; start = time.perf_counter()
import gymnasium as gym, olcl_gym
env = gym.make("olcl/Drive-v0")
env.reset(seed=0)
env.step(env.action_space.sample())
print(time.perf_counter() - start)
"""
DEMO = [Path(sys.executable).with_name("olcl"), "eval", "--out", "demo", "--overwrite"]


def three_runs(command):
    """The wall time and output of a command with an empty kernel cache, and twice more after that."""
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(3):
            start, environment = time.perf_counter(), {**os.environ, "NUMBA_CACHE_DIR": folder}
            done = subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
            yield time.perf_counter() - start, done.stdout


def run():
    whole, printed = zip(*three_runs([sys.executable, "-c", FIRST_STEP]), strict=True)
    cold, *warm = map(float, printed)
    yield Result("From `import` to the first step, first ever", cold, "s", at_most=20)
    yield Result("From `import` to the first step, warm", min(warm), "s", at_most=1.5)
    yield Result("The same process from its start to its exit, warm", min(whole[1:]), "s")
    cold, *warm = (seconds for seconds, _ in three_runs(DEMO))
    yield Result("`make demo` after installation, first ever", cold, "s", at_most=120)
    yield Result("`make demo` after installation, warm", min(warm), "s", at_most=20)
