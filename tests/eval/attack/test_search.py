"""What an attack finds, judged by Shapely and by a plain evaluation."""

import dataclasses

import numpy as np
import pytest

import olcl_gym
from olcl_gym.agents.attack.changes import Changes
from olcl_gym.agents.attack.courses import course_of
from olcl_gym.agents.attack.variants import make_variant
from olcl_gym.scenarios import Track, check_scenario, open_scenarios, viewpoints
from olcl_gym.sim.prepare import prepare
from tests.eval.attack import judge
from tests.eval.attack.samples import HOSTILE, SCENES, attack, noisy
from tests.eval.run.samples import rows, run
from tests.helpers import TIME, along_x, scene


@pytest.fixture(scope="module")
def blind(tmp_path_factory):
    return attack("constant_velocity", SCENES, tmp_path_factory.mktemp("blind"))


def evaluated(attacks, policy, mode):
    results = run({"it": policy}, attacks.scenes, modes=mode, metrics="safety")
    return rows(results, "it"), rows(results, "log_replay")


def test_each_kind_of_road_user_is_used_and_unsafe_scenes_are_left_out(blind):
    table = blind.table.set_index("scenario_id")
    assert table["weakness"].dropna().to_dict() == {
        "leader": "braking",
        "beside": "cut_in",
        "walker": "pedestrian",
        HOSTILE: "cyclist",
        "parked": "pulling_out",
    }
    assert table.index[~table["safe"]].tolist() == ["blocked"]
    assert blind.rates().loc["at fault, with a witness", "rate"] == pytest.approx(5 / 7)
    assert "5 of the 7 scenes" in str(blind) and "in 1 of all scenes" in str(blind)


def test_finds_pass_the_gates_and_fail_in_a_plain_evaluation(blind):
    assert judge.all_faults(blind) == {}
    again, _ = evaluated(blind, "constant_velocity", "nonreactive")
    assert again["scenario_id"].tolist() == blind.finds["variant_id"].tolist()
    assert again["parent"].tolist() == blind.finds["scenario_id"].tolist()
    assert (again["first_at_fault_step"] - 10).tolist() == (blind.finds["crash_time"] * 10).round().tolist()
    assert {"attack", "attack_braking", "change_slower", "witness_careful"} <= set(
        again["tags"][0].split(";")
    )


@pytest.mark.parametrize(
    ("field", "steps", "amount", "fault"),
    [
        ("position", slice(5, 6), 0.1, "the history changes"),
        ("position", slice(80, None), 0.5, "it jumps"),
        ("heading", slice(80, None), 0.3, "it slides"),
        ("velocity", slice(80, None), 1.0, "it speeds up or brakes too hard"),
        ("size", slice(80, None), 12.0, "it leaves the road"),
    ],
)
def test_the_judge_notices_a_spoilt_find(blind, field, steps, amount, fault):
    row = next(blind.finds.itertuples())
    drives = blind.drives(row.variant_id)
    getattr(drives.crash.scenario.tracks, field)[1, steps] += amount
    assert fault in judge.faults(drives, row, "crash")


def test_a_witness_replays_and_a_careful_one_waits_until_it_can_have_seen_the_change(blind):
    for row in blind.finds.itertuples():
        stored, again = blind.drives(row.variant_id).witness, blind.replay_witness(row.variant_id)
        assert np.hypot(stored.ego["x"] - again.ego["x"], stored.ego["y"] - again.ego["y"]).max() < 1e-3
        assert row.witness == "careful"
        reacts = 10 + round(10 * np.nanmin([row.speed_from, row.swerve_from])) + 5
        assert stored.ego["vx"][10 : reacts + 1] == pytest.approx(10, abs=0.05 + 1.5 * abs(row.start_speed))


def test_the_table_gives_the_change_that_came_about(blind):
    for row in blind.finds.itertuples():
        before, after = (drive.scenario.tracks for drive in blind.drives(row.variant_id)[:2])
        aside = after.position[1, :, 1] - before.position[1, :, 1]
        gains = np.hypot(*after.velocity[1].T) - np.hypot(*before.velocity[1].T)
        assert np.abs(after.position[1] - before.position[1])[:, :2].max() <= row.moved + 0.01
        assert row.speed_change in (
            0,
            pytest.approx(gains.max(), abs=0.02),
            pytest.approx(gains.min(), abs=0.02),
        )
        if row.scenario_id != "parked":  # whose path goes on along the lane
            assert row.swerve == pytest.approx(aside[np.abs(aside).argmax()], abs=0.05)


def test_shrinking_nears_the_least_change_that_can_crash(blind):
    # The bumpers are 15.5 m apart at equal speeds. The leader must lose that, and little more as it recovers.
    leader = blind.finds.iloc[0]
    assert 15.5 - 7 * abs(leader["start_speed"]) < leader["moved"] < 18
    assert blind.finds["moved"].sum() < 0.8 * blind.finds["moved_before_shrinking"].sum()


def test_a_gap_is_passed_in_open_loop_and_spares_the_log(tmp_path):
    # The logged driver is a little slower than the policy, so it has room that the policy has used up.
    slowing = along_x(10 * TIME - 0.15 * TIME.clip(0) ** 2)
    scenes = [scene(Track.straight(20, 0, 10), ego=slowing)]
    gaps = attack("constant_velocity", scenes, tmp_path, goal="gap", budget=128)
    assert len(gaps.finds) == 1 and judge.all_faults(gaps) == {}
    closed, logged = evaluated(gaps, "constant_velocity", "nonreactive")
    assert closed["at_fault_collision"][0] == 1 and logged["collision"][0] == 0
    assert evaluated(gaps, "constant_velocity", "open_loop")[0]["failure"][0] == 0


def test_the_log_itself_has_no_gap(tmp_path):
    gaps = attack("log_replay", SCENES[:2], tmp_path, goal="gap", budget=32)
    assert gaps.finds.empty and gaps.scenes is None and not (tmp_path / "scenes.olcl").exists()


@pytest.mark.parametrize(
    ("policy", "settings"),
    [("idm", {"mode": "reactive"}), ("log_replay", {"method": "random"}), (noisy, {"budget": 8, "limit": 2})],
)
def test_other_policies_modes_and_methods_give_finds_that_hold(tmp_path, policy, settings):
    attacks = attack({"it": policy}, SCENES[:5], tmp_path, **settings)
    assert len(attacks.finds) and judge.all_faults(attacks) == {}
    assert evaluated(attacks, policy, settings.get("mode", "nonreactive"))[0]["at_fault_collision"].all()


def test_variants_of_viewpoints_count_as_their_scene(tmp_path):
    convoy = scene(Track.straight(20, 0, 10), Track.straight(-20, 0, 10), id="convoy")
    attacks = attack("constant_velocity", [viewpoints(convoy), SCENES[5]], tmp_path, budget=32)
    assert {each.parent for each in open_scenarios(attacks.scenes)} == {"convoy"}
    # The first car has nobody ahead. So two of three viewpoints of one scene are found, and none of another.
    assert attacks.rates().loc["at fault, with a witness", "rate"] == pytest.approx((2 / 3 + 0) / 2)


def test_any_change_moves_as_its_kind_can_and_is_laid_out_as_a_stored_scene_is(scenes):
    rng, checked = np.random.default_rng(0), 0
    # As in nuPlan, this one starts later and logs the ego's acceleration. The ego's log also ends early.
    late = scene(Track.straight(20, 0, 10), ego=Track.straight(0, 0, 10, valid=np.arange(91) < 80))
    logged = dataclasses.replace(late.tracks, ego_acceleration=np.zeros(91, np.float32))
    for original in [*scenes[:4], *SCENES[:5], dataclasses.replace(late, tracks=logged, start_step=20)]:
        prepared, tracks = prepare(original), original.tracks
        for track in 1 + np.flatnonzero(tracks.valid[1:, 10:60].any(axis=1) & (tracks.kinds[1:] != 4))[:3]:
            changes = Changes(course_of(prepared, track), prepared.log_end, rng)
            for change in changes.drawn(4)[:, None] if len(changes.steps) else ():
                variant = make_variant(prepared, changes.course, change)
                stored = dataclasses.replace(original, tracks=variant.tracks)
                found = {*judge.road_user_faults(original, stored, track, variant.first)}
                # Those two are for the screening to refuse.
                assert found <= {"it hits somebody else", "it leaves the road"}
                assert not list(judge.ego_faults(original, stored))
                check_scenario(stored)
                whole = prepare(stored)
                for name in "states", "state_at", "path_starts", "log", "log_arcs", "leeway":
                    assert np.array_equal(getattr(variant.scene, name), getattr(whole, name))
                checked += 1
    assert checked > 40


def test_real_finds_pass_the_gates(real_set, tmp_path):
    attacks = attack("idm", real_set[::15], tmp_path, budget=96)
    assert len(attacks.finds) >= 2 and judge.all_faults(attacks) == {}
    assert evaluated(attacks, "idm", "nonreactive")[0]["at_fault_collision"].all()
    assert olcl_gym.load_attack(tmp_path).table.equals(attacks.table)
