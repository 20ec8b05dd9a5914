"""A world without a CARLA server, inside the evaluator's process. It tests plumbing and conventions only.

`install` replaces the client, the world and the actors of the `carla` module. Its value types and `Map`
stay the real ones. Towns are read from $CARLA_ROOT, and every tick waits for `fake_server`.
"""

import functools
import itertools
import math
import os
import re
import socket
import threading
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace

import carla
import stand_in_actors as actors
import stand_in_signals as signals
from stand_in_actors import TICK, ignore

CARS = ("lincoln.mkz_2020", "lincoln.mkz_2017", "tesla.model3", "audi.tt", "mercedes.coupe_2020")
EARTH_RADIUS = 6378137.0

matches = functools.lru_cache(maxsize=None)(fnmatch)  # the large towns have thousands of signs


@functools.lru_cache(maxsize=1)
def read_town(town):
    """A town's map, and the latitude and longitude of its origin."""
    text = Path(os.environ["CARLA_ROOT"], "CarlaUE4/Content/Carla/Maps/OpenDrive", f"{town}.xodr").read_text()
    reference = [float(re.search(rf"{name}_0=([-+.e\d]+)", text)[1]) for name in ("lat", "lon")]
    return carla.Map(town, text), reference


class Attribute(str):
    recommended_values = ("0,0,0",)
    type = carla.ActorAttributeType.String

    def as_str(self):
        return self

    def __eq__(self, other):
        return self.lower() == str(other).lower()  # filters also ask for numbers and flags

    __hash__ = str.__hash__


class Blueprint:
    def __init__(self, id):
        self.id, self.values = id, {"role_name": ""}
        if id.startswith("vehicle"):
            base_type = "bicycle" if id.startswith("vehicle.bh") else "car"
            self.values.update(base_type=base_type, special_type="", number_of_wheels="4", has_lights="true")
        self.values["generation"] = "2"

    def has_attribute(self, name):
        return name in self.values

    def get_attribute(self, name):
        return Attribute(self.values[name])

    def set_attribute(self, name, value):
        self.values[name] = value


class Library:
    def filter(self, pattern):
        ids = [*(f"vehicle.{car}" for car in CARS), "walker.pedestrian.0001"]
        return [Blueprint(id) for id in ids if fnmatch(id, pattern)] or [Blueprint(pattern)]

    find = staticmethod(Blueprint)


class Actors(list):
    def filter(self, pattern):
        return Actors(actor for actor in self if matches(actor.type_id, pattern))

    def find(self, id):
        return next((actor for actor in self if actor.id == id), None)


class Obliging:
    """Accepts any call."""

    def __getattr__(self, name):
        return lambda *_, **__: []


class TrafficManager(Obliging):
    def set_desired_speed(self, vehicle, kilometres_per_hour):
        vehicle.desired_speed = kilometres_per_hour / 3.6


class World:
    reset_all_traffic_lights = ignore

    def __init__(self, connection, town=None, settings=None):
        self._connection, self._settings, self._weather = connection, settings, carla.WeatherParameters()
        self.actors, self.frame, self._ids = {}, 0, itertools.count(1)
        self.debug = Obliging()
        self.signals = []
        if town:
            self._map, self._reference = read_town(town)
            self.signals = signals.spawn(self, self._ids)
        self.lights = Actors(self.signals).filter("traffic.traffic_light")

    def gps(self, x, y):
        latitude, longitude = map(math.radians, self._reference)
        radius = EARTH_RADIUS * math.cos(latitude)
        north = math.asinh(math.tan(latitude)) - y / radius
        return {
            "latitude": math.degrees(math.atan(math.sinh(north))),
            "longitude": math.degrees(longitude + x / radius),
        }

    def get_map(self):
        return self._map

    def get_settings(self):
        return self._settings

    def apply_settings(self, settings):
        self._settings = settings

    def get_weather(self):
        return self._weather

    def set_weather(self, weather):
        self._weather = weather

    get_blueprint_library = Library
    get_spectator = get_lightmanager = Obliging

    def get_actors(self, ids=None):
        everything = [*self.signals, *self.actors.values()]
        return Actors(actor for actor in everything if ids is None or actor.id in ids)

    def get_actor(self, id):
        return self.actors.get(id)

    def get_traffic_light(self, landmark):
        return next(light for light in self.lights if light.landmark == landmark.id)

    def get_traffic_lights_in_junction(self, id):
        return [light for light in self.lights if light.junction == id]

    def solid(self):
        actors = list(self.actors.values())  # the evaluator spawns parked cars from another thread
        things = (actor for actor in actors if actor.type_id.startswith(("vehicle", "walker", "static")))
        return [actor for actor in things if "dirtdebris" not in actor.type_id]

    def ground_projection(self, location, depth=None):
        height = self._map.get_waypoint(location).transform.location.z
        return SimpleNamespace(location=carla.Location(location.x, location.y, height))

    def spawn_actor(self, blueprint, pose, attach_to=None):
        kinds = {
            "vehicle": actors.Vehicle,
            "walker": actors.Walker,
            "sensor": actors.Sensor,
            "traffic": actors.Signal,
        }
        actor = kinds.get(blueprint.id.split(".")[0], actors.Actor)(
            self, next(self._ids), blueprint, pose, attach_to
        )
        if isinstance(actor, actors.Vehicle):
            actor.settle()
        self.actors[actor.id] = actor
        return actor

    try_spawn_actor = spawn_actor

    def tick(self, seconds=None):
        self._connection.sendall(b".")
        if not self._connection.recv(1):
            threading.Event().wait()  # as the real client does, until its timeout
        for actor in [*self.lights, *self.actors.values()]:
            actor.advance()
        self.frame += 1
        for sensor in Actors(list(self.actors.values())).filter("sensor.*"):
            for reading in sensor.readings() if sensor.callback else ():
                sensor.callback(reading)
        return self.frame

    def get_snapshot(self):
        time = SimpleNamespace(frame=self.frame, elapsed_seconds=self.frame * TICK, delta_seconds=TICK)
        return SimpleNamespace(frame=self.frame, timestamp=time)

    wait_for_tick = get_snapshot


class Command:
    def __init__(self, *arguments):
        self.arguments, self.following = arguments, []

    def then(self, command):
        self.following.append(command)
        return self


class SpawnActor(Command):
    @property
    def transform(self):
        return self.arguments[1]

    def run(self, world, _):
        actor = world.spawn_actor(*self.arguments)
        for command in self.following:
            command.run(world, actor)
        return actor.id


def calling(method):
    """A command that calls this method of an actor: the one named, or else the one just spawned."""

    def run(self, world, spawned):
        target = spawned or world.get_actor(getattr(self.arguments[0], "id", self.arguments[0]))
        if target:
            getattr(target, method)(*self.arguments[1:])

    return type(method, (Command,), {"run": run})


class Client:
    set_timeout = ignore

    def __init__(self, host, port):
        self._connection = socket.create_connection((host, port))
        self._world = World(self._connection)

    def get_world(self):
        return self._world

    def load_world(self, town, reset_settings=True):
        self._world = World(self._connection, town, self._world.get_settings())
        return self._world

    def get_trafficmanager(self, port):
        return TrafficManager()

    def apply_batch_sync(self, commands, tick=False):
        answers = [SimpleNamespace(error="", actor_id=command.run(self._world, None)) for command in commands]
        if tick:
            self._world.tick()
        return answers

    apply_batch = apply_batch_sync


def install():
    carla.Client, carla.Actor, carla.Vehicle, carla.Walker = (
        Client,
        actors.Actor,
        actors.Vehicle,
        actors.Walker,
    )
    for name in ("Image", "GnssMeasurement", "IMUMeasurement", "LidarMeasurement"):
        setattr(carla.libcarla, name, getattr(actors, name))
    carla.command = SimpleNamespace(
        SpawnActor=SpawnActor,
        FutureActor=None,
        DestroyActor=calling("destroy"),
        SetAutopilot=calling("set_autopilot"),
        ApplyTransform=calling("set_transform"),
        SetSimulatePhysics=calling("set_simulate_physics"),
        SetVehicleLightState=calling("set_light_state"),
    )
