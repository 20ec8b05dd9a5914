"""A double of Bench2Drive's evaluator: the same flags, life cycle and result file, with far simpler rules.

Like the real one it starts a server, and cleans up by shell command after a crash. Here both commands
only create the file $TRIPWIRE. A route's `<actor>` elements say what to put into the world.
"""

import argparse
import atexit
import importlib
import json
import subprocess
import sys
import time
import traceback
from enum import IntEnum
from pathlib import Path
from xml.etree import ElementTree

import carla
import numpy as np
import stand_in

RoadOption = IntEnum("RoadOption", "LEFT RIGHT STRAIGHT LANEFOLLOW")
FLAGS = (
    "host port traffic-manager-port traffic-manager-seed routes routes-subset agent track timeout checkpoint"
)
COLLISIONS = {
    "vehicle": "collisions_vehicle",
    "walker": "collisions_pedestrian",
    "static": "collisions_layout",
}
FACTORS = {"collisions_vehicle": 0.6, "collisions_pedestrian": 0.5, "collisions_layout": 0.65}


def find_free_port(port):
    return port + 1  # the real one skips the port of a server that is already listening


def pose_of(element):
    x, y, yaw = (float(element.get(name, 0)) for name in ("x", "y", "yaw"))
    return carla.Transform(carla.Location(x, y, 0), carla.Rotation(yaw=yaw))


def value_of(reading):
    if hasattr(reading, "height"):
        return np.frombuffer(reading.raw_data, np.uint8).reshape(reading.height, reading.width, 4)
    if hasattr(reading, "raw_data"):
        return np.frombuffer(reading.raw_data, np.float32).reshape(-1, 4)
    if hasattr(reading, "latitude"):
        return np.array([reading.latitude, reading.longitude, reading.altitude])
    felt, turning = reading.accelerometer, reading.gyroscope
    return np.array([felt.x, felt.y, felt.z, turning.x, turning.y, turning.z, reading.compass])


class Route:
    def __init__(self, world, element):
        self.world, self.element = world, element
        self.plan = [
            (pose_of(p), RoadOption[p.get("command", "LANEFOLLOW")]) for p in element.iter("position")
        ]
        self.ego = self.spawn("vehicle.lincoln.mkz_2020", self.plan[0][0])
        for actor in element.iter("actor"):
            spawned = self.spawn(actor.get("type"), pose_of(actor))
            spawned.speed = float(actor.get("speed", 0))
            if "mesh_path" in actor.attrib:
                spawned.attributes["mesh_path"] = actor.get("mesh_path")
        self.reached, self.hit, self.data = 0, {}, {}
        self.spawn("sensor.other.collision", carla.Transform(), self.ego).listen(self.note_collision)

    def spawn(self, type_id, pose, parent=None):
        return self.world.spawn_actor(stand_in.Blueprint(type_id), pose, parent)

    def note_collision(self, event):
        at, other = self.ego.get_location(), event.other_actor
        place = f"(x={at.x:.3f}, y={at.y:.3f}, z={at.z:.3f})"
        message = f"Agent collided against object with type={other.type_id} and id={other.id} at {place}"
        self.hit.setdefault(other.id, (COLLISIONS[other.type_id.split(".")[0]], message))

    def mount(self, spec):
        turn = carla.Rotation(spec.get("pitch", 0), spec.get("yaw", 0))
        sensor = self.spawn(
            spec["type"], carla.Transform(carla.Location(spec["x"], spec["y"], spec["z"]), turn), self.ego
        )
        sensor.attributes.update(image_size_x=spec.get("width"), image_size_y=spec.get("height"))
        sensor.listen(lambda reading: self.data.update({spec["id"]: (reading.frame, value_of(reading))}))

    def set_up(self, agent):
        agent.hero_actor = self.ego
        gps = [(self.world.gps(pose.location.x, pose.location.y), command) for pose, command in self.plan]
        agent.set_global_plan([({"lat": g["latitude"], "lon": g["longitude"]}, c) for g, c in gps], self.plan)
        agent.setup("+name")
        for spec in agent.sensors():
            if "x" in spec:
                self.mount(spec)

    def drive(self, agent):
        """Returns the status."""
        self.set_up(agent)
        speedometers = [spec["id"] for spec in agent.sensors() if spec["type"] == "sensor.speedometer"]
        for tick in range(1, int(self.element.get("ticks", 600)) + 1):
            frame = self.world.tick()
            if tick == int(self.element.get("green_at", 0)):
                self.world.get_actors().filter("*traffic_light")[0].state = carla.TrafficLightState.Green
            self.data.update({name: (frame, {"speed": np.float64(self.ego.speed)}) for name in speedometers})
            try:
                self.ego.apply_control(agent.run_step(dict(self.data), tick * stand_in.TICK))
            except Exception:
                traceback.print_exc()
                return "Failed - Agent crashed"
            distances = [pose.location.distance(self.ego.get_location()) for pose, _ in self.plan]
            if min(distances) > 8:
                return "Failed - Agent deviated from the route"
            self.reached = max(self.reached, int(np.argmin(distances)))
            if self.reached == len(self.plan) - 1:
                return "Completed"
        return "Failed - TickRuntime"

    def record(self, status):
        infractions = {name: [text for kind, text in self.hit.values() if kind == name] for name in FACTORS}
        infractions["min_speed_infractions"] = ["Average speed is 80.0% of the surrounding traffic's one"]
        completion = 100 * self.reached / (len(self.plan) - 1)
        penalty = float(np.prod([FACTORS[kind] for kind, _ in self.hit.values()]))
        name = f"RouteScenario_{self.element.get('id')}_rep0"
        return {
            "index": 0,
            "route_id": name,
            "weather_id": "3",
            "save_name": f"{name}_{self.element.get('town')}",
            "town_name": self.element.get("town"),
            "status": status,
            "infractions": infractions,
            "scores": {
                "score_route": completion,
                "score_penalty": penalty,
                "score_composed": completion * penalty,
            },
        }


def main():
    parser = argparse.ArgumentParser()
    for flag in [*(f"--{name}" for name in FLAGS.split()), "--debug-checkpoint", "--gpu-rank"]:
        parser.add_argument(flag)
    args = parser.parse_args()
    port = find_free_port(int(args.port))
    server = subprocess.Popen('touch "$TRIPWIRE"', shell=True)
    atexit.register(print, server.pid)
    time.sleep(30)

    stand_in.install()
    element = ElementTree.parse(args.routes).find(f"route[@id='{args.routes_subset}']")
    route = Route(carla.Client(args.host, port).load_world(element.get("town")), element)
    sys.path.insert(0, str(Path(args.agent).parent))
    module = importlib.import_module(Path(args.agent).stem)
    if element.get("skip"):
        print("\033[93mSkipping scenario 'ParkedObstacle_1' due to setup error: no room\033[0m")
    crashed = element.get("crash")
    status = (
        "Failed - Simulation crashed" if crashed else route.drive(getattr(module, module.get_entry_point())())
    )
    Path(args.checkpoint).write_text(json.dumps({"_checkpoint": {"records": [route.record(status)]}}))
    if crashed:
        print("The scenario could not be loaded")
        subprocess.Popen('touch "$TRIPWIRE"', shell=True)
    sys.exit(-1 if crashed else 0)
