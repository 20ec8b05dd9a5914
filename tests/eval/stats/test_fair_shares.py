"""The order in which a report lists episodes."""

import numpy as np

from olcl_gym.conventions import NONREACTIVE, OPEN_LOOP, REACTIVE
from olcl_gym.eval.stats import closed_loop_failures
from olcl_gym.eval.stats.failures import in_fair_shares
from tests.eval.stats.tables import rows, simulate, table


def test_policies_take_turns_and_a_scene_in_two_modes_is_one_turn():
    often = {"failure": [1, 1, 1, 0], "at_fault_collision": [0, 1, 0, 0]}
    episodes = table(
        rows("often", OPEN_LOOP, failure=[0, 0, 0, 0], ade=[0.2, 0.3, 0.1, 9.0]),
        rows("often", NONREACTIVE, **often),
        rows("often", REACTIVE, **often),
        rows("seldom", OPEN_LOOP, failure=[0, 0, 0, 1], ade=[1.0, 1.0, 1.0, 5.0]),
        rows("seldom", REACTIVE, failure=[0, 0, 0, 1]),
    )
    listed = in_fair_shares(episodes)
    first = listed[:7].assign(scene=episodes.scenes.get_indexer(listed["scenario_id"][:7]))
    assert first[["policy", "scene", "mode"]].to_numpy().tolist() == [
        ["often", 2, REACTIVE],
        ["often", 2, NONREACTIVE],
        ["seldom", 3, REACTIVE],
        ["often", 0, REACTIVE],
        ["often", 0, NONREACTIVE],
        ["often", 1, REACTIVE],  # a collision, but open loop gave some warning
        ["often", 1, NONREACTIVE],
    ]
    assert listed["failed"].tolist() == [True] * 7 + [False] * 13


def test_no_episode_is_lost_and_any_cut_of_the_failures_is_fair():
    for seed in range(5):
        episodes = table(simulate({"a": (1, 0.6), "b": (1, 0.3), "c": (1, 0.05)}, scenes=60, seed=seed))
        listed, keys = in_fair_shares(episodes), ["policy", "mode", "scenario_id"]
        assert len(listed) == len(listed.drop_duplicates(keys)) == len(episodes.episodes)
        failed = listed[listed["failed"]]
        assert set(failed[keys].itertuples(False)) == set(
            closed_loop_failures(episodes)[keys].itertuples(False)
        )
        turns = failed.drop_duplicates(["policy", "scenario_id"])["policy"].to_numpy()
        shares = np.cumsum(turns[:, None] == np.array(["a", "b", "c"]), axis=0)
        assert ((shares.max(axis=1, keepdims=True) - shares <= 1) | (shares == shares[-1])).all()
