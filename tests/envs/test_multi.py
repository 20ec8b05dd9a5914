"""Several agents in one scene: the native batch, its PettingZoo shell, and pictures."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import olcl_gym
from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.render import theme
from olcl_gym.render.picture import Painter
from olcl_gym.scenarios import ObjectKind, Track, make_scenario, open_scenarios
from olcl_gym.sim.observe import SLICES
from tests.helpers import TIME, along_x, road, scene

SUITE = "builtin:train:12"


def multi(scenarios=SUITE, rows=64, **arguments):
    return gym.make_vec("olcl/MultiDrive-v0", rows, scenarios=scenarios, **arguments)


def column():
    """The ego between two cars 20 m away, a parked car and a pedestrian. All three cars do 10 m/s."""
    others = Track.straight(-20, 0, 10), Track.straight(20, 0, 10), Track.straight(30, 4.5, 0)
    return scene(*others, Track.straight(10, -5, 1, kind=ObjectKind.PEDESTRIAN))


def wandering(observations):
    """A deterministic policy that depends on all that it sees, and drives badly."""
    seen = observations.astype(np.float64)
    route, others = seen[:, SLICES["route"]], seen[:, SLICES["objects"]].sum(axis=1)
    return np.column_stack([0.4 * np.sin(others.round(3)), 0.8 * route[:, 5]]).astype(np.float32)


def episodes(env, policy, steps, **reset):
    """Each agent's first episode, by scene and agent: its observations, rewards and last metrics."""
    observations, info = env.reset(**reset)
    under_way, finished = {}, {}
    for _ in range(steps):
        for row in info["started"].nonzero()[0]:
            under_way[row] = (info["scenario_id"][row], info["agent_id"][row]), [observations[row]], []
        observations, rewards, terminated, truncated, info = env.step(policy(observations))
        for row, (key, seen, paid) in list(under_way.items()):
            seen.append(observations[row]), paid.append(rewards[row])
            if terminated[row] or truncated[row]:
                metrics = {
                    name: values[row] for name, values in info.get("metrics", {}).items() if name[0] != "_"
                }
                finished.setdefault(key, (np.array(seen), np.array(paid), metrics))
                del under_way[row]
        idle = ~(info["active"] | terminated | truncated)
        assert not rewards[idle].any() and not observations[idle].any()
        if env.metadata["autoreset_mode"] == AutoresetMode.DISABLED and not info["active"].any():
            break
    return finished


def one_scene(scenario, policy, **arguments):
    """The env after one scene, and its episodes in the order of the agents."""
    env = multi(
        scenario, autoreset_mode="Disabled", max_scenes=1, metrics=["safety", "progress"], **arguments
    )
    found = episodes(env, policy, 80, seed=0)
    return env.unwrapped, [
        found[key] for key in sorted(found, key=lambda key: scenario.tracks.ids.index(key[1]))
    ]


def accelerating(*by_row):
    actions = np.zeros((64, 2), np.float32)
    actions[: len(by_row), 0] = np.divide(by_row, 6)
    return lambda _: actions


@pytest.mark.parametrize("autoreset", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(
    "settings",
    [
        {"mode": "nonreactive", "start_noise": (0.5, 0.05, 1.0), "episodes_per_scene": 2},
        {"mode": "reactive", "reward": "progress", "metrics": ["safety", "realism"]},
        {"mode": "reactive", "traffic": "idm", "reward": {"ade": -1.0}},
        {"mode": "open_loop", "start_step": 40},
    ],
)
def test_with_the_ego_alone_it_is_the_single_agent_env(settings, autoreset):
    ours = multi(rows=5, agents="ego", autoreset_mode=autoreset, **settings)
    theirs = gym.make_vec("olcl/Drive-v0", 5, scenarios=SUITE, autoreset_mode=autoreset, **settings)
    observations, endings = ours.reset(seed=7)[0], 0
    np.testing.assert_array_equal(observations, theirs.reset(seed=7)[0])
    for _ in range(170):
        *results, info = ours.step(wandering(observations))
        *expected, their_info = theirs.step(wandering(observations))
        np.testing.assert_equal(results, expected)
        np.testing.assert_equal(info.get("metrics"), their_info.get("metrics"))
        assert list(info["scenario_id"]) == list(their_info["scenario_id"])
        observations, endings = results[0], endings + (results[2] | results[3]).sum()
    assert endings >= 10


def test_the_agents_are_the_vehicles_that_move_and_each_sees_the_others_where_they_have_driven():
    env = multi(column())
    _, info = env.reset(options={"scenario": "scene"})
    assert info["active"].nonzero()[0].tolist() == [0, 1, 2] and list(info["agent_id"][:3]) == list(
        column().tracks.ids[:3]
    )
    for _ in range(10):
        observations = env.step(accelerating(0, 2, -4)(None))[0]
    objects = observations[:3, SLICES["objects"]].reshape(3, 16, -1)
    # After a second, the cars are at 10, -9 and 28 m, the parked one at 30 m, and the pedestrian at 11 m.
    for row, here in enumerate([10, -9, 28]):
        expected = sorted(x - here for x in (10, -9, 28, 30, 11) if x != here)
        assert (
            sorted(20 * objects[row, :4, 1]) == pytest.approx(expected, abs=1e-3)
            and not objects[row, 4:].any()
        )


@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
def test_both_cars_of_a_crash_notice_it_and_only_the_one_behind_is_blamed(mode):
    scenario = column()
    _, (ego, behind, ahead) = one_scene(scenario, accelerating(0, 4, 0), mode=mode)
    # The gap of 15.5 m closes after sqrt(2 * 15.5 / 4) = 2.78 s.
    assert len(behind[1]) == 28 and behind[1][-1] == -5 and behind[2]["at_fault_collision"] == 1
    assert (
        behind[2]["collision_with"] == scenario.tracks.ids[0]
        and ego[2]["collision_with"] == scenario.tracks.ids[1]
    )
    assert ego[2]["at_fault_collision"] == 0 and len(ego[1]) == 80 and ahead[2]["collision"] == 0


@pytest.mark.parametrize(("on_failure", "is_hit"), [("remove", False), ("stop", True)])
@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
def test_a_failed_agent_leaves_or_stays_in_the_way(on_failure, is_hit, mode):
    walker = Track.straight(15, -3, 2, np.pi / 2, kind=ObjectKind.PEDESTRIAN)
    scenario = scene(Track.straight(-30, 0, 10), walker)
    _, (ego, behind) = one_scene(scenario, accelerating(0, 0), on_failure=on_failure, mode=mode)
    assert ego[2]["collision_kind"] == "pedestrian" and behind[2]["at_fault_collision"] == is_hit


@pytest.mark.parametrize(
    ("on_arrival", "steps", "is_hit"), [("drive_on", 80, 0), ("remove", 40, 0), ("stop", 40, 1)]
)
def test_an_agent_that_arrives_early_drives_on_or_ends_with_success(on_arrival, steps, is_hit):
    """The car ahead logs 40 m in 8 s. Gaining 2.3 m/s², it is within 2 m of that after 4 s."""
    scenario = scene(Track.straight(25, 0, 5))
    _, (ego, ahead) = one_scene(scenario, accelerating(0, 2.3), on_arrival=on_arrival)
    assert len(ahead[1]) == steps and ahead[2]["failure"] == 0 and ahead[2]["progress"] > 0.94
    assert ego[2]["at_fault_collision"] == is_hit


def test_the_background_reacts_to_every_agent():
    """Only the second car is an agent. It brakes, and the logged ego behind it is background."""
    scenario = scene(Track.straight(20, 0, 10))
    for mode, is_hit in ("nonreactive", 1), ("reactive", 0):
        for agents in [scenario.tracks.ids[1]], lambda each: each.tracks.ids[1:]:
            _, (ahead,) = one_scene(scenario, accelerating(-3), agents=agents, mode=mode)
            assert ahead[2]["collision"] == is_hit
    three = scene(Track.straight(60, 0, 10), Track.straight(40, 0, 10))
    for mode, is_hit in ("nonreactive", 1), ("reactive", 0):
        _, (_, first) = one_scene(three, accelerating(-3, -3), agents=three.tracks.ids[:2], mode=mode)
        assert first[2]["collision"] == is_hit


def test_agents_that_follow_their_logs_have_their_viewpoints_metrics(real_set):
    source = open_scenarios(real_set)[:3]
    env = multi(
        source,
        action="trajectory",
        controller="perfect",
        metrics=["safety", "progress", "ade"],
        terminate_on=(),
        autoreset_mode="Disabled",
    )
    ids = [source.read_id(item) for item in range(3)]
    found = episodes(env, lambda _: env.unwrapped.expert_actions(), 80, options={"scenario": ids})
    seen = olcl_gym.scenarios.viewpoints(source)
    alone = gym.make(
        "olcl/Drive-v0",
        scenarios=seen,
        action="trajectory",
        controller="perfect",
        metrics=["safety", "progress", "ade"],
        terminate_on=(),
    )
    others = [key for key in found if key[1] != source[ids.index(key[0])].tracks.ids[0]]
    assert len(others) > 10
    for key in others:
        info = alone.reset(options={"scenario": "@".join(key)})[1]
        while "metrics" not in info:
            info = alone.step(alone.unwrapped.expert_action())[4]
        for name in "collision", "offroad", "progress", "ade", "red_light":
            assert found[key][2][name] == pytest.approx(info["metrics"][name], abs=1e-4, nan_ok=True)


@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
def test_results_depend_on_neither_the_batch_nor_the_threads(mode):
    small, large = (
        episodes(
            multi(rows=rows, threads=threads, max_agents=12, mode=mode, metrics="safety"),
            wandering,
            200,
            seed=1,
        )
        for rows, threads in ((12, 1), (160, 2))
    )
    common = small.keys() & large.keys()
    assert len(common) > 8
    np.testing.assert_equal({key: small[key] for key in common}, {key: large[key] for key in common})


@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
def test_results_do_not_depend_on_the_order_of_the_agents(mode):
    cars = [
        Track.straight(x, y, speed)
        for x, y, speed in [(0, 0, 10), (-17, 0.4, 11), (21, -0.3, 7), (9, 3.1, 9)]
    ]
    cars = [Track(car.position, id=f"car{number}") for number, car in enumerate(cars)]

    def driven(order):
        scenario = make_scenario("scene", cars[order[0]], [cars[each] for each in order[1:]], road())
        env = multi(scenario, mode=mode, metrics="safety", max_scenes=1, autoreset_mode="Disabled")
        return episodes(
            env, lambda seen: np.column_stack([seen[:, SLICES["objects"]][:, 1] / 2, 0 * seen[:, 0]]), 80
        )

    one, other = driven([0, 1, 2, 3]), driven([2, 3, 0, 1])
    assert one.keys() == other.keys() and any(metrics["collision"] for *_, metrics in one.values())
    for key, (_, rewards, metrics) in one.items():
        np.testing.assert_allclose(other[key][1], rewards, atol=1e-3)
        assert other[key][2]["collision_with"] == metrics["collision_with"]


def test_nearly_all_rows_are_live_and_a_copy_goes_on_alike():
    env = multi(rows=256).unwrapped
    observations, live = env.reset(seed=0)[0], []
    for _ in range(120):
        observations, *_, info = env.step(wandering(observations))
        live.append(info["active"].mean())
    assert np.mean(live) > 0.93
    twin, actions = copy.deepcopy(env), wandering(observations)
    expected = [env.step(actions)[:4] for _ in range(40)]
    env.close()
    del env
    np.testing.assert_equal([twin.step(actions)[:4] for _ in range(40)], expected)


def test_the_scene_view_and_held_plans_work_for_every_agent():
    env = multi(column(), observation="scene", action="trajectory", replan_every=1.0, max_scenes=1).unwrapped
    env.reset()
    plans = np.zeros((64, 40, 3), np.float32)
    plans[:3, :, 0] = np.outer([10, 10, 12], 0.1 * np.arange(1, 41))
    for _ in range(3):
        view = env.step(plans)[0]
    (row,) = np.flatnonzero(view["objects"][0, :, -1, 4] > 11)
    assert view["objects"][0, row, -1, 0] - view["objects"][0, row, -11, 0] == pytest.approx(12, abs=0.1)


def test_pictures_mark_every_agent():
    env = multi(column(), render_mode="rgb_array", max_scenes=2).unwrapped
    env.reset()
    first, _ = env.render()
    drive = env.simulator.drive(0)
    painter = Painter(drive.scene)
    for (x, y), colour in {(19, 0): theme.AGENT, (29, 4.5): theme.VEHICLE}.items():
        across, down = map(int, painter.pixel_of(drive, 10, x, y))
        assert first[down, across].tolist() == pytest.approx(colour, rel=0.15)  # a car is shaded


def test_bad_choices_are_named():
    with pytest.raises(SettingsError, match="make_vec"):
        gym.make("olcl/MultiDrive-v0")
    with pytest.raises(SettingsError, match="list of track ids"):
        multi(agents="everyone")
    with pytest.raises(ScenarioError, match="none of the agents"):
        multi(column(), agents=["nobody"]).reset()
    with pytest.raises(ScenarioError, match="no vehicle"):
        multi(column(), agents=[column().tracks.ids[4]]).reset()
    with pytest.raises(ScenarioError, match="cannot be an agent"):
        late = scene(along_x(20 + 10 * TIME, valid=TIME > 1))
        multi(late, agents=late.tracks.ids).reset()
    with pytest.raises(SettingsError, match="raise num_envs"):
        multi(column(), rows=4, max_agents=3).reset(options={"scenario": ["scene", "scene"]})
    with pytest.raises(SettingsError, match="faithful"):
        multi(mode="reactive", traffic="nuplan")
    with pytest.raises(SettingsError, match="cannot be saved"):
        env = multi().unwrapped
        env.reset()
        env.get_state()


@pytest.mark.filterwarnings("ignore:No agents present")
def test_pettingzoo_accepts_the_parallel_env():
    checks = pytest.importorskip("pettingzoo.test")
    checks.parallel_api_test(olcl_gym.parallel_env(SUITE, metrics="safety"), num_cycles=100)
    checks.parallel_seed_test(lambda: olcl_gym.parallel_env(SUITE), num_cycles=100)


def test_the_parallel_env_gives_the_batchs_episodes():
    pytest.importorskip("pettingzoo")
    _, expected = one_scene(column(), accelerating(0, 4, 0))
    env = olcl_gym.parallel_env(column(), metrics=["safety", "progress"])
    env.reset(seed=0)
    paid, ends = {name: [] for name in env.agents}, {}
    while env.agents:
        actions = {name: [4 / 6 * (name == "agent_1"), 0.0] for name in env.agents}
        _, rewards, _, _, infos = env.step(actions)
        for name, reward in rewards.items():
            paid[name].append(reward)
            ends[name] = infos[name].get("metrics")
    np.testing.assert_equal(
        [(paid[name], ends[name]) for name in paid], [(list(each[1]), each[2]) for each in expected]
    )
    with pytest.raises(gym.error.ResetNeeded):
        env.step({})
