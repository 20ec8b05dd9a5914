"""As much of the Leaderboard's base class as the bridge uses."""

from enum import Enum

Track = Enum("Track", {"SENSORS": "SENSORS", "MAP": "MAP"})


class AutonomousAgent:
    hero_actor = None  # set by the evaluator double

    def get_metric_info(self):
        car, pose = self.hero_actor, self.hero_actor.get_transform()
        vectors = {
            "acceleration": car.get_acceleration(),
            "angular_velocity": car.get_angular_velocity(),
            "forward_vector": pose.get_forward_vector(),
            "right_vector": pose.get_right_vector(),
            "location": pose.location,
        }
        rotation = [pose.rotation.roll, pose.rotation.pitch, pose.rotation.yaw]
        return {**{name: [v.x, v.y, v.z] for name, v in vectors.items()}, "rotation": rotation}
