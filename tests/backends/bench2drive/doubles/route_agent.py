"""A Leaderboard agent that follows the route by GNSS and compass. Its config can make it misbehave.

Config: `FAULT@SECONDS`, where the fault is raise, exit, hang, nan or nan_plan; or `sparse`, to plan
only at every tenth tick from the fourth.
"""

import math
import os
import time

import carla
import numpy as np
from leaderboard.autoagents import autonomous_agent

SPEED = 6.0
CAMERA = {
    "type": "sensor.camera.rgb",
    "x": 0.8,
    "y": 0,
    "z": 1.6,
    "roll": 0,
    "pitch": 0,
    "width": 64,
    "height": 36,
    "fov": 70,
}
AT_ORIGIN = dict.fromkeys(("x", "y", "z", "roll", "pitch", "yaw"), 0)


def get_entry_point():
    return "RouteAgent"


def to_metres(latitude, longitude, near):
    """CARLA's x and y from a nearby point."""
    east = (longitude - near["lon"]) * math.cos(math.radians(near["lat"]))
    return np.radians([east, near["lat"] - latitude]) * 6378137.0


class RouteAgent(autonomous_agent.AutonomousAgent):
    def setup(self, config):
        self.track = autonomous_agent.Track.SENSORS
        self.fault, _, when = config.split("+")[0].partition("@")
        self.fault_time, self.ticks = float(when or "inf"), 0
        self.start = self._global_plan[0][0]
        self.path = np.array([to_metres(p["lat"], p["lon"], self.start) for p, _ in self._plan_gps_HACK])

    def sensors(self):
        return [
            {**CAMERA, "id": "CAM_FRONT", "yaw": 0},
            {**CAMERA, "id": "CAM_SIDE", "yaw": 90},
            {**CAMERA, "id": "bev", "yaw": 0, "z": 50, "pitch": -90},
            {**AT_ORIGIN, "type": "sensor.other.gnss", "id": "GPS"},
            {**AT_ORIGIN, "type": "sensor.other.imu", "id": "IMU"},
            {"type": "sensor.speedometer", "id": "SPEED"},
        ]

    def run_step(self, data, seconds):
        assert data["CAM_FRONT"][1].shape == (36, 64, 4)
        assert abs(int(data["CAM_SIDE"][1][0, 0, 0]) - 45) < 10
        assert isinstance(data["SPEED"][1]["speed"], np.float64)
        assert len(self.get_metric_info()["forward_vector"]) == 3
        yaw, speed = data["IMU"][1][-1] - math.pi / 2, data["SPEED"][1]["speed"]
        offsets = self.path - to_metres(*data["GPS"][1][:2], self.start)
        local = offsets @ [[-math.sin(yaw), math.cos(yaw)], [math.cos(yaw), math.sin(yaw)]]  # right, forward
        nearest = int(np.linalg.norm(local, axis=1).argmin())
        right, forward = local[min(nearest + 4, len(local) - 1)]
        self.ticks += 1
        if self.fault != "sparse" or self.ticks % 10 == 4:
            # The route has a point every metre.
            ahead = nearest - local[nearest, 1] + max(speed, 1) * 0.5 * np.arange(1, 7)
            self.state = {
                "plan": np.transpose([np.interp(ahead, np.arange(len(local)), axis) for axis in local.T])
            }
        control = carla.VehicleControl(
            throttle=float(np.clip(SPEED - speed, 0, 1)), steer=1.5 * math.atan2(right, forward)
        )
        return self.misbehave(control) if seconds >= self.fault_time else control

    def misbehave(self, control):
        if self.fault == "raise":
            raise RuntimeError("CUDA out of memory")
        if self.fault == "exit":
            os.kill(os.getpid(), 9)
        if self.fault == "hang":
            time.sleep(600)
        if self.fault == "nan":
            control.steer = math.nan
        if self.fault == "nan_plan":
            self.state = {"plan": np.full((6, 2), np.nan)}
        return control
