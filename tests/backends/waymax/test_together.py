"""Waymax in one process with the rest of the package, and its manual."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np

import olcl_gym
from olcl_gym.render.tensorboard import EventFile
from tests.backends.waymax.scenes import require_waymax, road

require_waymax()
# ruff: noqa: E402

import jax
import tensorflow as tf


def test_our_protobuf_readers_and_writers_work_beside_tensorflows(data, tmp_path):
    (scenario,) = olcl_gym.open_scenarios(data / "womd" / "tfrecord" / "motion_data_one_scenario.tfrecord")
    EventFile(tmp_path).write([{"tag": "steps", "simple_value": scenario.num_steps}])
    events = tf.compat.v1.train.summary_iterator(str(next(tmp_path.iterdir())))
    assert [value.simple_value for event in events for value in event.summary.value] == [91]


def test_64_bit_jax_and_threads_change_nothing():
    def observations(**settings):
        scenarios = [road("followed", [olcl_gym.scenarios.Track.straight(-15, 0, 10)])]
        envs = gym.make_vec("olcl/Waymax-v0", 3, scenarios=scenarios, mode="reactive", **settings)
        envs.reset(seed=0)
        return [envs.step(np.tile([-0.5, 0], (3, 1)))[0] for _ in range(30)]

    expected = observations()
    with jax.enable_x64():
        np.testing.assert_allclose(observations(threads=2), expected, atol=1e-3)


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (Path(__file__).parents[3] / "docs" / "waymax.md").read_text(), {}
    for block in re.findall(r"```py\n(.*?)```", page, re.DOTALL):
        exec(block, names)
        assert (names["results"].episodes["status"] == "ok").all()
    assert names["env"].reset()[1]["scenario_id"] == "my-scene"
