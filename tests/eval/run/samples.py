"""Scenes and policies for the runner's tests."""

import html
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import olcl_gym
from olcl_gym.agents.adapters import policy
from olcl_gym.agents.policy import Planner
from olcl_gym.scenarios import Feature, FeatureKind, Track, make_scenario

ROOT = Path(__file__).parents[3]
OLCL = [sys.executable, "-c", "from olcl_gym.eval.cli import main; main()"]


def road(number, steps=91):
    """The ego at 5 + number m/s on a straight road, with a follower 15 m behind."""
    speed = 5.0 + number % 10
    features = [
        Feature(FeatureKind.LANE_STREET, [(-100, 0), (400, 0)]),
        Feature(FeatureKind.EDGE_BOUNDARY, [(-100, -4), (400, -4)]),
        Feature(FeatureKind.EDGE_BOUNDARY, [(400, 4), (-100, 4)]),
    ]
    ego, follower = (Track.straight(x, 0, speed, steps=steps) for x in (0, -15))
    return make_scenario(f"road-{number}", ego, [follower], features, tags=["straight", f"n{number}"])


def roads(count):
    return [road(number) for number in range(count)]


def run(policies, scenarios, **arguments):
    return olcl_gym.evaluate(policies, scenarios, **{"progress": False, "report": False} | arguments)


def rows(results, name):
    """One policy's rows, without its name."""
    table = results.episodes
    return table[table["policy"] == name].drop(columns="policy").reset_index(drop=True)


def words(path):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", path.read_text(encoding="utf-8"))).split())


def start_olcl(*arguments, **variables):
    return subprocess.Popen(
        [*OLCL, "eval", "--no-report", *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
    )


def wait_until(condition, process=None):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None, process.communicate()
        time.sleep(0.02)


def saved_parts(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("drives/*.zst")}


def files_in(folder):
    """The contents of each file but the lock, by relative path."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def noisy(observation):
    return np.random.normal(0, [0.3, 0.01])


@policy(batched=True)
def noisy_batch(observations):
    return np.random.normal(0, [0.3, 0.01], (len(observations), 2))


class Fragile(Planner):
    """Brakes at random. The environment tells it in which scene to die, or to wait."""

    env_settings = {"action": "control", "observation": "none"}  # noqa: RUF012
    batched = False

    def act(self, simulator):
        scene = simulator.scene(0).scenario.id
        if scene == os.environ.get("WAIT_IN"):
            Path(os.environ["MARK"]).write_text(str(os.getpid()))
            time.sleep(300)
        if scene == os.environ.get("ALWAYS_DIE_IN"):
            os.kill(os.getpid(), signal.SIGKILL)
        if scene == os.environ.get("DIE_ONCE_IN") and not Path(os.environ["MARK"]).exists():
            Path(os.environ["MARK"]).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return np.array([[-np.random.rand() / 4, 0.0]] * simulator.num_envs)
