"""The two-stage score as `evaluate` gives it, on a straight road where the log drives at 10 m/s."""

import numpy as np
import pytest

from olcl_gym.agents.adapters import policy
from olcl_gym.agents.policy import Planner
from olcl_gym.eval.report import write_report
from olcl_gym.scenarios import Track
from tests.eval.run.samples import roads, rows, run
from tests.metrics.official.layout import LEVER
from tests.metrics.official.road import CAR, car, ego, road

TIMES = np.arange(1, 41) / 10


def scored(driver, scenarios, **arguments):
    options = {"modes": "open_loop", "metrics": "epdms_two_stage"} | arguments
    return rows(run({"it": driver}, scenarios, **options), "it")


class Straight(Planner):
    """Heads for the line y = `line`, swerves once it is past `swerves_at`, and notes what it is shown."""

    def __init__(self, acceleration=0.0, swerves_at=np.inf, line=0.0):
        self.acceleration, self.swerves_at, self.line, self.shown = acceleration, swerves_at, line, {}

    def act(self, simulator):
        plans = np.zeros((simulator.num_envs, 80, 3), np.float32)
        for index in np.flatnonzero(simulator.world.envs["step"] == simulator.world.envs["start"]):
            step = simulator.world.envs["step"][index]
            if step:
                state, origin = simulator.world.ego[index, step], simulator.scene(index).origin
                x, y, speed = state["x"] + origin[0] - LEVER, state["y"] + origin[1], state["vx"]
                self.shown[step, x, y] = state.copy(), simulator.frame(index).copy()
                times = np.minimum(TIMES, speed / max(-self.acceleration, 1e-9))
                share = np.minimum(TIMES / 3, 1)
                left = (self.line - y) * share**2 * (3 - 2 * share) - TIMES**2 * (x > self.swerves_at)
                path = (speed * times + self.acceleration * times**2 / 2 + 1j * left) * np.exp(
                    -1j * state["heading"]
                )
                headings = np.angle(np.diff(path, prepend=0) + 1e-6)
                plans[index, :40] = np.column_stack([path.real, path.imag, headings])
        return plans


def test_keeping_to_an_empty_road_scores_in_full():
    row = scored(Straight(), road(limit=10.0)).iloc[0]
    assert row[["epdms_two_stage", "epdms_two_stage_own"]].tolist() == pytest.approx([1, 1], abs=0.005)
    assert row["epdms_two_stage_fallback"] == 0 and row["epdms_two_stage_starts"] == 20


def test_a_plan_that_ends_between_the_rows_is_asked_at_every_start_of_the_grid():
    driver = Straight(acceleration=-2.5 / 8)
    row = scored(driver, road(limit=10.0)).iloc[0]
    places = np.array([(x, y) for step, x, y in driver.shown if step == 50])
    human = road().tracks.position[0, 50, 0] + road().origin[0] - LEVER
    grid = (places - [human, 0]) / [5, 0.5]
    on_grid = np.hypot(*((grid - grid.round()) * [5, 0.5]).T) <= 0.1
    # Half a second earlier the rows are 3.8 m apart, so that chain always has a start near enough.
    assert row["epdms_two_stage_fallback"] == 0.5 and on_grid.sum() == 20
    # The kerb is 0.7 m from the car's right side, and its own end is the one other place.
    assert set(grid[on_grid, 1].round()) == {-1, 0, 1, 2, 3, 4} and {-2, 0, 2} <= set(
        grid[on_grid, 0].round()
    )
    assert sum(step == 45 for step, _, _ in driver.shown) >= 20
    assert row["epdms_two_stage_plans"] == 4 + 2 * 20


def test_a_policy_that_goes_wrong_only_later_fails_only_the_second_stage():
    row = scored(Straight(swerves_at=25), road(limit=10.0)).iloc[0]
    assert row["epdms_stage_one"] == pytest.approx(1, abs=0.005) and row["epdms_stage_two_dac"] == 0
    assert row["epdms_two_stage"] == row["epdms_two_stage_own"] == 0


def test_traffic_has_reacted_by_the_second_stage():
    driver = Straight(acceleration=-2.5)
    scored(driver, road(others=[car(-15, speed=10)]))
    state, (follower,) = min(
        (seen for (step, _, _), seen in driver.shown.items() if step == 50), key=lambda seen: seen[0]["vx"]
    )
    # Its log has it 25 m on by then, which is past the braking ego.
    assert follower["vx"] < 6 and follower["x"] < state["x"] - CAR[0]


def test_only_the_first_stage_forgives_what_the_human_does_too():
    row = scored(Straight(line=1.2), road(ego(y=1.2), limit=10.0)).iloc[0]
    assert row["epdms_stage_one_lk"] == 1 and row["epdms_stage_two_lk"] < 0.01
    assert row["epdms_two_stage"] == pytest.approx(14 / 16, abs=0.005)


@pytest.mark.parametrize("observation", ["vector", "scene", "bev"])
@pytest.mark.parametrize("action", ["trajectory", "control"])
def test_what_the_policy_sees_does_not_depend_on_the_later_log(observation, action):
    def seen_with(swerve):
        seen, y = [], 3.7 + swerve * np.maximum(np.arange(91) - 50, 0)
        other = Track(
            np.column_stack([30 + np.arange(91.0), y]), np.zeros(91), np.tile([10.0, 0], (91, 1)), CAR
        )

        @policy(action=action, observation=observation, batched=True)
        def noting(batch):
            parts = list(batch.values()) if isinstance(batch, dict) else [batch]
            seen.append(hash(b"".join(part.tobytes() for part in parts)))
            plan = np.column_stack([10 * TIMES, 0 * TIMES, 0 * TIMES])
            return np.array([plan if action == "trajectory" else (0.0, 0.0)] * len(parts[0]))

        # The drive itself ends at step 11, so every later observation is one of the score's.
        assert scored(noting, road(others=[other]), duration=0.1)["epdms_two_stage"].notna().all()
        return seen

    first = seen_with(0.0)
    assert len(set(first)) > 5 and first == seen_with(-0.1)


class Forgetful:
    """Drives on at its speed, unless it remembers more calls than one rolled-out plan needs."""

    def __init__(self):
        self.calls = 0

    def predict(self, observation):
        self.calls += 1
        return (0.0, 0.0 if self.calls <= 40 else 0.5)


def test_batching_and_memory_do_not_change_the_score():
    batched = scored("constant_velocity", roads(3), duration=0.1)
    assert (batched["epdms_two_stage"] > 0.5).all()
    for other in (
        scored(Forgetful(), roads(3), duration=0.1),
        scored("constant_velocity", roads(3), batch_size=2),
    ):
        np.testing.assert_allclose(other.filter(like="epdms"), batched.filter(like="epdms"), atol=1e-6)


def test_the_variant_from_its_own_end_takes_four_plans_and_is_the_same_alone():
    alone, scene = Straight(acceleration=-1.0), road(others=[car(-15, speed=10)])
    score = scored(alone, scene, metrics="epdms_two_stage_own")["epdms_two_stage_own"].item()
    assert 0 < score < 1 and len(alone.shown) == 4
    assert score == scored(Straight(acceleration=-1.0), scene)["epdms_two_stage_own"].item()


def test_a_later_start_moves_both_stages():
    driver = Straight()
    assert scored(driver, road(ego(steps=120)), start_step=30)["epdms_two_stage"].notna().all()
    assert {step for step, _, _ in driver.shown} == {25, 30, 65, 70}


def test_what_cannot_be_scored_is_missing():
    short = policy(action="trajectory", plan_steps=39)(lambda observation: np.zeros((39, 3)))
    for table in scored(Straight(), road(ego(steps=90))), scored(short, road()):
        assert table["status"].eq("ok").all() and table.filter(like="epdms").isna().all(axis=None)
    row = scored(Straight(), road(ego(speed=0.0), [car(8)])).iloc[0]
    assert row["epdms_two_stage_starts"] < 5 and np.isnan(row["epdms_two_stage"])
    assert row["epdms_two_stage_own"] > 0.9


def test_a_policy_that_raises_off_the_log_fails_that_episode_alone():
    class Brittle(Straight):
        def act(self, simulator):
            plans = super().act(simulator)
            if any(abs(y) > 0.2 and state["vx"] > 5.5 for (_, _, y), (state, _) in self.shown.items()):
                self.shown.clear()
                raise ValueError("lost")
            return plans

    table = scored(Brittle(), roads(2))
    assert table["status"].tolist() == ["ok", "policy_error"] and table["epdms_two_stage"][0] > 0
    assert table["error"][1].startswith("In the two-stage score: ValueError: lost")


def test_wild_plans_score_nothing():
    wild = policy(action="trajectory", plan_dt=0.1)(lambda observation: np.random.normal(0, 1e6, (40, 3)))
    row = scored(wild, road(others=[car(30, speed=10)])).iloc[0]
    assert row["status"] == "ok" and row["epdms_two_stage"] == row["epdms_two_stage_own"] == 0


def test_the_report_shows_both_scores_beside_pdms_only_when_asked(tmp_path):
    assert not run("brake", roads(1), modes="open_loop").episodes.filter(like="stage").size
    results = run(["brake", "idm"], roads(3), modes="open_loop", metrics="navsim,epdms_two_stage")
    page = write_report([results], tmp_path, videos=0).read_text(encoding="utf-8")
    head = page.split('<section id="summary">')[1].split("</thead>")[0]
    assert head.index(">pdms") < head.index(">epdms_two_stage\u00a0") < head.index(">epdms_two_stage_own")
    assert "all starts weigh the same" in page
