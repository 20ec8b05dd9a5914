"""Step rates and memory on a store as large as a WOMD split. It needs 15 GB of disk."""

import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.envs import env_timer, ratio
from benchmarks.harness import Result, repeated_real_set

SCENES = 44_000
WARM_UP_ROUNDS = 60  # until most scenes have been drawn once


def private_mb():
    """This process's memory without the page cache, which holds the store for all processes."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) / 1024


def rows(store):
    for name, target, arguments in [
        ("a new scene each episode", 1.5, {}),
        ("episodes_per_scene=10", 4, {"episodes_per_scene": 10}),
        ("a new scene each episode, two threads", None, {"threads": 2}),
    ]:
        timer, name = env_timer(256, store, **arguments), f"256 envs, {SCENES:,} scenes, {name}"
        if not arguments:
            yield Result(f"{name}, first seconds", ratio(timer), "× CartPole")
        for _ in range(WARM_UP_ROUNDS):
            timer()
        yield Result(name, ratio(timer), "× CartPole", at_least=target)
        yield Result(f"{name}: private memory", private_mb(), "MB", at_most=1000)
    # An env starts no more threads than there are cores, and their memory does not depend on having cores.
    with mock.patch("olcl_gym.engine.threads.usable_cores", return_value=16):
        timer = env_timer(1024, store, threads=16)
    for _ in range(WARM_UP_ROUNDS):
        timer()
    yield Result("1,024 envs, 16 threads: private memory", private_mb(), "MB", at_most=1000)


def run():
    with tempfile.TemporaryDirectory() as folder:
        yield from rows(repeated_real_set(Path(folder) / "scenes.olcl", SCENES))
