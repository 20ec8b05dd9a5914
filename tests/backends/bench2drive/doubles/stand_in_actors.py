"""Actors of the stand-in world, in CARLA's conventions: y to the right, and yaw in clockwise degrees."""

import math
from fnmatch import fnmatch
from types import SimpleNamespace

import carla
import numpy as np

TICK = float(np.float32(0.05))  # a little over, as CARLA's is: the Leaderboard's speedometer counts on that
EXTENTS = {
    "vehicle.bh.*": (0.75, 0.4, 0.55),
    "vehicle.*": (2.45, 0.92, 0.75),
    "walker.*": (0.2, 0.2, 0.9),
    "static.prop.mesh": (2.2, 0.9, 0.7),
    "static.prop.trafficwarning": (1.2, 1.45, 1.8),
    "*": (0.3, 0.3, 0.3),
}


def copied(pose):
    at, turn = pose.location, pose.rotation
    return carla.Transform(carla.Location(at.x, at.y, at.z), carla.Rotation(turn.pitch, turn.yaw, turn.roll))


def ignore(*_, **__):
    pass


class Actor:
    set_simulate_physics = set_light_state = set_enable_gravity = set_target_angular_velocity = ignore

    def __init__(self, world, id, blueprint, pose, parent):
        self.world, self.id, self.type_id, self.parent = world, id, blueprint.id, parent
        self.attributes = dict(blueprint.values)
        self.is_alive = self.is_active = True
        self.semantic_tags = []
        self.pose, self.speed, self.acceleration, self.yaw_rate = copied(pose), 0.0, 0.0, 0.0
        extent = next(extent for pattern, extent in EXTENTS.items() if fnmatch(self.type_id, pattern))
        centre = carla.Location(z=0 if isinstance(self, Walker) else extent[2])
        self.extent = extent
        self.bounding_box = carla.BoundingBox(centre, carla.Vector3D(*extent))
        if self.type_id.startswith("static.prop."):
            # CARLA's BoundingBoxCalculator turns a prop's extent into the world's frame, as a vector.
            turned = np.abs(np.array(pose.get_matrix())[:3, :3] @ extent)
            self.bounding_box = carla.BoundingBox(centre, carla.Vector3D(*turned))
            self.bounding_box.rotation = self.get_transform().rotation

    def get_world(self):
        return self.world

    def get_transform(self):
        return copied(self.pose)

    def get_location(self):
        return copied(self.pose).location

    def get_velocity(self):
        return self.pose.get_forward_vector() * self.speed

    def get_acceleration(self):
        sideways = self.speed * math.radians(self.yaw_rate)
        return self.pose.get_forward_vector() * self.acceleration + self.pose.get_right_vector() * sideways

    def get_angular_velocity(self):
        return carla.Vector3D(0, 0, self.yaw_rate)

    def set_transform(self, pose):
        self.pose = copied(pose)

    def set_location(self, location):
        self.set_transform(carla.Transform(location, self.pose.rotation))

    def set_target_velocity(self, velocity):
        self.speed = velocity.length()

    def destroy(self):
        self.is_alive = False
        return self.world.actors.pop(self.id, None) is not None

    def advance(self):
        at, yaw = self.pose.location, self.pose.rotation.yaw + self.yaw_rate * TICK
        step = self.pose.get_forward_vector() * (self.speed * TICK)
        self.pose = carla.Transform(
            carla.Location(at.x + step.x, at.y + step.y, at.z), carla.Rotation(yaw=yaw)
        )

    def touches(self, other):
        """Whether any of a ring of points on the other's outline is inside this box."""
        if self.pose.location.distance(other.pose.location) > 6:
            return False
        ring = np.array([(x, y, 0, 1) for x in (-1, -0.5, 0, 0.5, 1) for y in (-1, 0, 1)], float)
        ring[:, :2] *= other.extent[:2]
        local = ring @ np.transpose(other.pose.get_matrix()) @ np.transpose(self.pose.get_inverse_matrix())
        return (np.abs(local[:, :2]) < self.extent[:2]).all(axis=1).any()


class Vehicle(Actor):
    """Its engine, brakes, drag and lagging steering all differ from the product's nominal car."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.control, self.wheel = carla.VehicleControl(), 0.0
        self.autopilot, self.desired_speed = False, 7.0
        self.speed_limit = 30.0  # km/h, until it drives through a sign's trigger

    def settle(self):
        """Drop onto the road, unless a scenario keeps this vehicle far below it."""
        ground = self.world.ground_projection(self.pose.location).location
        if abs(self.pose.location.z - ground.z) < 2:
            self.set_location(ground)

    def _read_speed_signs(self):
        here = self.pose.location
        for sign in self.world.signals:
            if "speed_limit" in sign.type_id and sign.pose.location.distance(here) < 20:
                across, along, _, _ = np.dot(sign.pose.get_inverse_matrix(), [here.x, here.y, here.z, 1])
                if abs(across) < sign.trigger_volume.extent.x + self.extent[1] and abs(along) < 1:
                    self.speed_limit = float(sign.type_id.split(".")[-1])

    def apply_control(self, control):
        self.control = control

    def get_control(self):
        return self.control

    def get_speed_limit(self):
        return self.speed_limit

    def get_light_state(self):
        return carla.VehicleLightState.NONE

    def get_traffic_light(self):
        return None

    def set_autopilot(self, enabled=True, port=None):
        self.autopilot = enabled

    def advance(self):
        if self.autopilot:
            return self._follow_lane()
        control, before = self.control, self.speed
        push = 3.2 * control.throttle * (1 - self.speed / 45) * (-1 if control.reverse else 1)
        resistance = (8 * max(control.brake, control.hand_brake) + 0.3) * TICK
        speed = self.speed + push * TICK
        self.speed = math.copysign(max(abs(speed) - resistance, 0), speed)
        self.acceleration = (self.speed - before) / TICK
        self.wheel += 0.5 * (control.steer * math.radians(60) / (1 + self.speed / 25) - self.wheel)
        self.yaw_rate = math.degrees(self.speed * math.tan(self.wheel) / 2.9)
        super().advance()
        self.settle()
        self._read_speed_signs()

    def _follow_lane(self):
        here, forward, right = (
            self.pose.location,
            self.pose.get_forward_vector(),
            self.pose.get_right_vector(),
        )
        gaps = [other.pose.location - here for other in self.world.solid() if other is not self]
        ahead = [gap.dot(forward) for gap in gaps if abs(gap.dot(right)) < 1.5 and abs(gap.z) < 3]
        for light in self.world.lights:
            if light.state != carla.TrafficLightState.Green and light.pose.location.distance(here) < 20:
                gap = light.pose.location - here
                facing = light.pose.get_right_vector().dot(forward) < -0.7
                if facing and gap.dot(forward) > 0 and abs(gap.dot(right)) < light.extent[0]:
                    ahead.append(gap.dot(forward) + 6)
        room = min((gap - 7 for gap in ahead if gap > 0), default=math.inf)
        target = min(self.desired_speed, math.sqrt(6 * max(room, 0)))
        self.speed += np.clip(target - self.speed, -6 * TICK, 2 * TICK)
        if self.speed > 0.01:
            self.waypoint = getattr(self, "waypoint", None) or self.world.get_map().get_waypoint(here)
            self.waypoint = [*self.waypoint.next(self.speed * TICK), self.waypoint][0]
            self.pose = self.waypoint.transform

    def set_transform(self, pose):
        super().set_transform(pose)
        self.waypoint = None


class Walker(Actor):
    control = carla.WalkerControl()

    def apply_control(self, control):
        self.control, self.speed = control, control.speed
        if control.speed:
            yaw = math.degrees(math.atan2(control.direction.y, control.direction.x))
            self.set_transform(carla.Transform(self.pose.location, carla.Rotation(yaw=yaw)))

    def get_control(self):
        return self.control


class Signal(Actor):
    """A light or stop sign on the right kerb, whose trigger lies across the lane beside it."""

    trigger_volume = carla.BoundingBox(carla.Location(0, -3.5, 0.5), carla.Vector3D(0.5, 1.4, 1.0))
    state = carla.TrafficLightState.Red


class Image(SimpleNamespace):
    pass


class GnssMeasurement(SimpleNamespace):
    pass


class IMUMeasurement(SimpleNamespace):
    pass


class LidarMeasurement(SimpleNamespace):
    pass


class Sensor(Actor):
    callback = pixels = None

    def listen(self, callback):
        self.callback = callback

    def stop(self):
        self.callback = None

    def advance(self):
        """Nothing to do: `pose` is the mount on the parent."""

    def readings(self):
        car, frame = self.parent, self.world.frame
        if self.type_id == "sensor.other.collision":
            hit = [other for other in self.world.solid() if other is not car and car.touches(other)]
            return [SimpleNamespace(frame=frame, actor=car, other_actor=other) for other in hit]
        if self.type_id == "sensor.camera.rgb":
            # Blue tells the cameras apart, and green tells the time.
            height, width = (int(float(self.attributes[f"image_size_{axis}"])) for axis in "yx")
            # Large images stay as they were, so that benchmarks time the bridge and not this.
            if self.pixels is None or width < 1000:
                self.pixels = bytes([round(self.pose.rotation.yaw / 2) % 256, frame % 256, 200, 255]) * (
                    height * width
                )
            return [Image(frame=frame, height=height, width=width, raw_data=self.pixels)]
        if self.type_id == "sensor.other.gnss":
            x, y, z, _ = np.dot(car.pose.get_matrix(), np.array(self.pose.get_matrix())[:, 3])
            return [GnssMeasurement(frame=frame, altitude=z, **self.world.gps(x, y))]
        if self.type_id == "sensor.other.imu":
            turning = math.radians(car.yaw_rate)
            felt, gyroscope = (
                carla.Vector3D(car.acceleration, car.speed * turning, 9.81),
                carla.Vector3D(0, 0, turning),
            )
            compass = math.radians(car.pose.rotation.yaw + 90) % math.tau
            return [IMUMeasurement(frame=frame, accelerometer=felt, gyroscope=gyroscope, compass=compass)]
        return [LidarMeasurement(frame=frame, raw_data=np.ones(4 * (frame % 5), np.float32).tobytes())]
