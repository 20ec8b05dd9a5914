"""Run in the devkit's Python: its own controller on `controller_cases`, saved to the file that is named."""

import sys
from types import SimpleNamespace

import numpy as np
from controller_cases import CASES, STEPS
from nuplan.common.actor_state.ego_state import EgoState
from nuplan.common.actor_state.state_representation import StateSE2, StateVector2D, TimePoint
from nuplan.common.actor_state.vehicle_parameters import get_pacifica_parameters
from nuplan.planning.simulation.controller.motion_model.kinematic_bicycle import KinematicBicycleModel
from nuplan.planning.simulation.controller.tracker.lqr import LQRTracker
from nuplan.planning.simulation.controller.two_stage_controller import TwoStageController
from nuplan.planning.simulation.simulation_time_controller.simulation_iteration import SimulationIteration
from nuplan.planning.simulation.trajectory.interpolated_trajectory import InterpolatedTrajectory

VEHICLE = get_pacifica_parameters()


def state(pose, step, speed=0.0, acceleration=0.0):
    motion = StateVector2D(speed, 0), StateVector2D(acceleration, 0)
    return EgoState.build_from_rear_axle(StateSE2(*pose), *motion, 0.0, TimePoint(step * 100_000), VEHICLE)


def follow(case):
    """(STEPS, 6): x, y, heading, speed, acceleration and steering after each step."""
    start = SimpleNamespace(initial_ego_state=state((0, 0, 0), 0, case.speed, case.acceleration))
    tracker = LQRTracker([10.0], [1.0], [1.0, 10.0, 0.0], [1.0], 0.1, 10, 1e-4, 1e-2, 0.5, 0.2)
    controller, rows = TwoStageController(start, tracker, KinematicBicycleModel(VEHICLE)), []
    for step in range(STEPS):
        ego = controller.get_state()
        if step % case.replan_every == 0:
            poses = case.plan(step, ego.rear_axle.serialize())
            plan = InterpolatedTrajectory([state(pose, step + ahead) for ahead, pose in enumerate(poses)])
        now, after = (SimulationIteration(TimePoint(at * 100_000), at) for at in (step, step + 1))
        controller.update_state(now, after, ego, plan)
        ego = controller.get_state()
        motion = ego.dynamic_car_state
        rates = motion.rear_axle_velocity_2d.x, motion.rear_axle_acceleration_2d.x
        rows.append([*ego.rear_axle.serialize(), *rates, ego.tire_steering_angle])
    return np.array(rows, np.float32)


np.savez_compressed(sys.argv[1], **{name: follow(case) for name, case in CASES.items()})
