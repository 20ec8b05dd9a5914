"""devkit_controller.npz holds what nuplan-devkit's `TwoStageController` did, by `devkit_controller.py`."""

from pathlib import Path

import numpy as np
import pytest

from olcl_gym.conventions import DT, REAR_AXLE
from olcl_gym.sim.lqr import follow_by_lqr, start_actuators
from olcl_gym.sim.prepare import prepare
from tests.helpers import box, scene
from tests.nuplan_protocol.controller_cases import CASES, STEPS

ROAD = prepare(scene())


def pacifica(speed):
    return box(REAR_AXLE, 0.0, length=5.176, width=2.297, vx=speed)


def axle(state):
    return np.array(
        [state["x"] - REAR_AXLE * state["cos"], state["y"] - REAR_AXLE * state["sin"], state["heading"]],
        float,
    )


def seen_from(ego, axles):
    centres = axles[:, 0] + 1j * axles[:, 1] + REAR_AXLE * np.exp(1j * axles[:, 2])
    centres = (centres - complex(ego["x"], ego["y"])) * np.exp(-1j * float(ego["heading"]))
    return np.column_stack([centres.real, centres.imag, axles[:, 2] - ego["heading"]]).astype(np.float32)


@pytest.mark.parametrize("name", CASES)
def test_each_step_is_the_devkits(name):
    case, actuators, rows = CASES[name], np.ones(2), []
    ego = pacifica(case.speed)
    history = np.array([pacifica(case.speed + case.acceleration * DT * step) for step in range(-10, 1)])
    start_actuators(history, actuators)
    for step in range(STEPS):
        if step % case.replan_every == 0:
            made_from, plan = ego, seen_from(ego, case.plan(step, axle(ego))[1:])
        now, ego = ego, ego.copy()
        follow_by_lqr(ROAD, plan, made_from, step % case.replan_every, now, actuators, ego)
        rows.append([*axle(ego), ego["vx"] * ego["cos"] + ego["vy"] * ego["sin"], *actuators])
    errors = np.abs(rows - np.load(Path(__file__).with_name("devkit_controller.npz"))[name]).max(axis=0)
    # A plan's first pose is inferred here. Plans from the ego give no feedback, so that error adds up.
    metres = 0.025 if case.from_ego else 0.005
    np.testing.assert_array_less(errors, [metres, metres, 0.001, 0.001, 0.001, 0.002])


@pytest.mark.parametrize("steps", [1, 2, 3, 10])
def test_past_a_plans_end_the_ego_goes_straight_on(steps):
    plan = np.zeros((steps, 3), np.float32)
    plan[:, 0] = 1 + np.arange(steps)
    made_from, ego, actuators = pacifica(10.0), pacifica(10.0), np.zeros(2)
    for age in range(30):
        now, ego = ego, ego.copy()
        follow_by_lqr(ROAD, plan, made_from, age, now, actuators, ego)
    assert axle(ego) == pytest.approx([30, 0, 0], abs=1e-3)


def test_a_start_that_slides_sideways_causes_no_jolt():
    """In a turn, a logged box centre moves partly sideways. Dropping that part would read as braking."""
    now, plan = box(0, 0, vx=4.0, vy=3.0), np.zeros((40, 3), np.float32)
    plan[:, 0], after = 0.5 * np.arange(1, 41), now.copy()
    follow_by_lqr(ROAD, plan, now, 0, now, np.zeros(2), after)
    assert np.hypot(after["vx"], after["vy"]) == pytest.approx(5, abs=1e-3)
