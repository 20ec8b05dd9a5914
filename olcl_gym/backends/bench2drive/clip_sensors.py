"""A clip's sensors, frame by frame as the bridge would send them."""

import math
import re
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from olcl_gym.backends.bench2drive import rig
from olcl_gym.backends.bench2drive.evaluator import Tick
from olcl_gym.backends.bench2drive.rig import Sensor
from olcl_gym.conventions import DT, Array
from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.scenarios.readers.carla.clips import Clip, ego_matrix, to_gps


def camera_folder(name: str) -> str:
    """Where a clip keeps a camera's images: CAM_FRONT's are in camera/rgb_front."""
    return "camera/rgb_" + re.sub(r"\W", "_", name.lower().removeprefix("cam_"))


def calibration(camera: Sensor) -> dict[str, Any]:
    """A camera as an annotation's `sensors` describe it."""
    width, height = camera["width"], camera["height"]
    focal = width / (2 * math.tan(math.radians(camera["fov"]) / 2))
    return {
        "cam2ego": rig.mount_matrix(camera).tolist(),
        "intrinsic": [[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]],
        "fov": camera["fov"],
        "image_size_x": width,
        "image_size_y": height,
    }


class SensorReplay:
    """Serves a rig from a clip. Cameras are matched by where they are and what they see, not by name."""

    def __init__(self, clip: Clip, sensors: Sequence[Sensor]) -> None:
        self._clip, self._sensors = clip, sensors
        for sensor in sensors:
            if sensor["type"] not in (rig.CAMERA, rig.GNSS, rig.IMU, rig.SPEEDOMETER):
                raise SettingsError(
                    f"Clips replay cameras, GNSS, IMU and speed, but not {sensor['type']} ({sensor['id']}). "
                    "Run this policy in closed loop only."
                )
        cameras = [sensor for sensor in sensors if sensor["type"] == rig.CAMERA]
        with clip.checking():
            self._folders = {camera["id"]: self._folder_of(camera) for camera in cameras}

    def _folder_of(self, camera: Sensor) -> str | None:
        wanted = calibration(camera)
        recorded = {name: s for name, s in self._clip.annotations[0]["sensors"].items() if "cam2ego" in s}
        for name, sensor in recorded.items():
            if all(np.allclose(sensor[key], value, atol=0.01) for key, value in wanted.items()):
                return camera_folder(name)
        if rig.is_overhead(camera):  # it may only be for videos, so it is left black
            return None
        raise ScenarioError(
            f"no camera ({', '.join(recorded) or 'it has none'}) has the mount, size and field of view of "
            f"the policy's {camera['id']}. Record clips with this policy's rig."
        )

    def tick(self, frame: int) -> Tick:
        annotation = self._clip.annotations[frame]
        with self._clip.checking():
            pose = ego_matrix(annotation)
            pitch, roll, yaw = annotation["bounding_boxes"][0]["rotation"]
            motion = {
                "acceleration": pose[:3, :3] @ annotation["acceleration"] - [0, 0, 9.81],
                "angular_velocity": np.degrees(annotation["angular_velocity"]),
                "forward_vector": pose[:3, 0],
                "right_vector": pose[:3, 1],
                "location": pose[:3, 3],
                "rotation": [roll, pitch, yaw],
            }
            values = {sensor["id"]: self._value(sensor, frame, pose) for sensor in self._sensors}
        return {"time": (frame + 1) * DT, "sensors": values, "motion": motion}

    def _value(self, sensor: Sensor, frame: int, pose: Array) -> Any:
        annotation = self._clip.annotations[frame]
        if sensor["type"] == rig.SPEEDOMETER:
            return {"speed": annotation["speed"]}
        if sensor["type"] == rig.IMU:
            return np.array(
                [*annotation["acceleration"], *annotation["angular_velocity"], annotation["theta"]], float
            )
        if sensor["type"] == rig.GNSS:
            x, y, z, _ = pose @ [sensor["x"], sensor["y"], sensor["z"], 1]
            return np.array([*to_gps(x, y), z])
        return self._image(sensor, frame)

    def _image(self, camera: Sensor, frame: int) -> Array:
        shape, folder = (int(camera["height"]), int(camera["width"])), self._folders[camera["id"]]
        if folder is None:
            return np.zeros((*shape, 4), np.uint8)
        name = f"{folder}/{self._clip.frame_names[frame]}.jpg"
        path = self._clip.path / name
        content = np.fromfile(path, np.uint8) if path.is_file() else np.empty(0)
        image = cv2.imdecode(content, cv2.IMREAD_COLOR) if content.size else None
        if image is None or image.shape[:2] != shape:
            raise ScenarioError(f"{name} is missing, damaged or of the wrong size. Unpack the clip again.")
        return cv2.cvtColor(image, cv2.COLOR_BGR2BGRA)
