"""Plans for nuPlan's controller to follow, for both sides of the comparison. Poses are rear axles."""

from typing import NamedTuple

import numpy as np

DT, STEPS = 0.1, 60
TIME = DT * np.arange(STEPS + 81)


class Case(NamedTuple):
    speeds: np.ndarray  # m/s of the path, at each step
    curvatures: np.ndarray  # 1/m
    speed: float  # of the ego, which starts at the origin
    acceleration: float = 0.0
    offset: float = 0.0  # m from the ego to the path, on its left
    plan_steps: int = 80
    replan_every: int = 1
    from_ego: bool = False  # each plan starts at the ego, as a learned planner's does

    def plan(self, step, ego):
        """(1 + plan_steps, 3) poses from this step on, for an ego at this pose."""
        start, first = (ego, step) if self.from_ego else ((0.0, self.offset, 0.0), 0)
        strides = self.speeds[first:] * DT
        turns = strides * self.curvatures[first:]
        headings = start[2] + np.append(0, np.cumsum(turns))
        moves = strides * np.exp(1j * (headings[:-1] + turns / 2))
        places = start[0] + 1j * start[1] + np.append(0, np.cumsum(moves))
        return np.column_stack([places.real, places.imag, headings])[step - first :][: self.plan_steps + 1]


CASES = {
    "offset": Case(10 + 0 * TIME, 0 * TIME, 8.0, acceleration=-1.0, offset=1.0),
    "slalom": Case(12 + 2 * np.sin(TIME), 0.02 * np.sin(0.8 * TIME), 12.0),
    "u_turn": Case(5 + 0 * TIME, 0.13 + 0 * TIME, 5.0, plan_steps=40),
    "stop": Case(np.maximum(4 - 2 * TIME, 0), 0.03 + 0 * TIME, 4.0),
    "start": Case(np.maximum(TIME - 2, 0), -0.05 + 0 * TIME, 0.0, offset=-0.3),
    "reverse": Case(-1 + 0 * TIME, 0 * TIME, 1.0),
    "held": Case(9 + np.sin(TIME), 0.03 * np.cos(0.5 * TIME), 9.0, plan_steps=20, replan_every=15),
    "short": Case(6 + 0.5 * TIME, 0.02 + 0 * TIME, 6.0, plan_steps=5),
    "learned": Case(8 + 0.5 * TIME, 0.03 * np.sin(0.7 * TIME), 7.0, from_ego=True),
    "learned_held": Case(8 + 0 * TIME, 0.03 * np.cos(0.7 * TIME), 9.0, replan_every=5, from_ego=True),
}
