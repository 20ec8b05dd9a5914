"""Conversion, against Waymax's own loader."""

import numpy as np
import pytest

import olcl_gym
from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.scenarios import Track, make_scenario
from tests.backends.waymax.scenes import require_waymax, road

require_waymax()
# ruff: noqa: E402

import jax
from waymax import config, dataloader, dynamics, env

from olcl_gym.backends.waymax import from_state, to_state

pytestmark = pytest.mark.filterwarnings("ignore:Some tf.Example records")


@pytest.fixture(scope="module")
def example(data):
    """The tf.Example as our reader and as Waymax's loader give it."""
    path = data / "womd" / "tfrecord" / "motion_data_one_example.tfrecord"
    settings = config.DatasetConfig(str(path), max_num_rg_points=20_000, repeat=1, num_shards=1)
    return olcl_gym.open_scenarios(path)[0], jax.device_get(
        next(dataloader.simulator_state_generator(settings))
    )


def test_tracks_equal_those_of_waymaxs_loader(example):
    scenario, theirs = example
    ours, order = to_state(scenario), np.argsort(~theirs.object_metadata.is_sdc, kind="stable")
    log, metadata = jax.tree.map(lambda part: part[order], (theirs.log_trajectory, theirs.object_metadata))
    for name in "ids", "object_types", "is_sdc", "is_valid":
        np.testing.assert_array_equal(ours.object_metadata[name], metadata[name])
    np.testing.assert_array_equal(ours.object_metadata.is_modeled[1:], metadata.is_modeled[1:])
    np.testing.assert_array_equal(ours.log_trajectory.valid, log.valid)
    shifts = dict(zip("xyz", scenario.origin, strict=True))
    for name in "x", "y", "z", "yaw", "vel_x", "vel_y", "length", "width", "height":
        got = ours.log_trajectory[name] + shifts.get(name, 0.0) * log.valid
        np.testing.assert_allclose(got, log[name], atol=2e-5, rtol=0, err_msg=name)


def test_lights_equal_those_of_waymaxs_loader(example):
    def known(lights, origin):
        seen = lights.valid & (lights.state > 0)
        columns = [seen.nonzero()[1], lights.lane_ids[seen], lights.state[seen]]
        rows = np.column_stack([*columns, np.stack([lights.x, lights.y, lights.z], -1)[seen] + origin])
        return rows[np.lexsort(rows.T[1::-1])]

    scenario, theirs = example
    expected = known(theirs.log_traffic_light, np.zeros(3))
    assert len(expected) > 1000
    np.testing.assert_allclose(
        known(to_state(scenario).log_traffic_light, scenario.origin), expected, atol=2e-5, rtol=0
    )


def test_a_loaded_state_gives_the_scenario_that_our_reader_gives(example):
    expected, state = example
    (got,) = from_state(state, "mine")
    assert (got.id, got.tracks.ids) == ("mine", expected.tracks.ids)
    for part, names in {
        "tracks": ("position", "heading", "velocity", "valid", "kinds", "scored"),
        "road_map": ("points", "starts", "kinds"),
        "lights": ("lane_ids", "states", "stop_points"),
        "route": ("points",),
    }.items():
        for name in names:
            ours, theirs = (getattr(getattr(scenario, part), name) for scenario in (got, expected))
            np.testing.assert_allclose(ours, theirs, atol=1e-4, err_msg=name)


def test_every_source_gives_a_state_that_waymax_accepts(data):
    sources = [
        "builtin",
        data / "nuscenes",
        *(data / "womd" / name for name in ("gpudrive", "scenarionet_other")),
    ]
    simulator = env.PlanningAgentEnvironment(dynamics.InvertibleBicycleModel(), config.EnvironmentConfig(32))
    for source in sources:
        state = to_state(olcl_gym.open_scenarios(source)[0], 32, 5000, 16, 800)
        for part in (
            "log_trajectory",
            "sim_trajectory",
            "object_metadata",
            "roadgraph_points",
            "log_traffic_light",
            "sdc_paths",
        ):
            state[part].validate()
        assert (state.roadgraph_points.shape, state.log_traffic_light.shape[0]) == ((5000,), 16)
        assert jax.eval_shape(simulator.reset, state).sim_trajectory.shape == state.log_trajectory.shape


def test_a_cap_keeps_the_ego_and_the_nearest():
    scenario = road("crowd", [Track.straight(40, y) for y in (90, 4, 50, -3)])
    assert to_state(scenario, 3).log_trajectory.y[:, 10].tolist() == [0, 4, -3]
    assert to_state(scenario, 1).object_metadata.is_sdc.tolist() == [True]
    with pytest.raises(SettingsError, match="at least 1"):
        to_state(scenario, 0)


def test_a_batch_comes_back_in_order():
    scenarios = [road("slow", speed=3), make_scenario("no map", Track.straight(0, 0, 7))]
    batch = jax.tree.map(
        lambda *parts: np.stack(parts), *(to_state(one, 4, 6000, 2, 800) for one in scenarios)
    )
    back = from_state(batch, ["a", "b"])
    assert [one.tracks.velocity[0, 10, 0] for one in back] == pytest.approx([3, 7])
    assert [len(one.road_map.kinds) for one in back] == [3, 0]
    with pytest.raises(SettingsError, match="holds 2 scenes"):
        from_state(batch, "a")
    batch.object_metadata.is_sdc[1] = False
    with pytest.raises(ScenarioError, match="'b': there is no ego"):
        from_state(batch, ["a", "b"])
