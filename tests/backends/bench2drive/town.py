"""A small town, its routes, and an installation in which doubles play Bench2Drive and CARLA.

In our right-handed frame: a road runs east from (100, 50) for 40 m to a junction. From there one road
goes on east and another north, by a left turn of radius 12 m. Each has a 3.5 m lane either way.
"""

import math
import os
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import psutil

DOUBLES = Path(__file__).parent / "doubles"
LANE_Y = 50 - 1.75  # the centre of the eastbound lane
JUNCTION_X = 140.0
TURN_RADIUS = 12 + 1.75  # of the lane that turns left


def _lane(id, kind, width, link="", mark='type="none"'):
    width = f'<width sOffset="0" a="{width}" b="0" c="0" d="0"/>'
    return f'<lane id="{id}" type="{kind}"><link>{link}</link>{width}<roadMark sOffset="0" {mark}/></lane>'


def _road(id, x, y, heading, length, links, junction=-1, shape="<line/>"):
    def side(sign):
        link = f'<predecessor id="{sign}"/><successor id="{sign}"/>' if junction >= 0 else ""
        driving = _lane(sign, "driving", 3.5, link, 'type="solid" color="white"')
        return driving + _lane(2 * sign, "shoulder", 0.5) + _lane(3 * sign, "sidewalk", 2)

    centre = '<lane id="0" type="none"><roadMark sOffset="0" type="broken" color="yellow"/></lane>'
    return f"""<road id="{id}" length="{length}" junction="{junction}"><link>{links}</link>
        <type s="0" type="town"><speed max="25" unit="mph"/></type>
        <planView><geometry s="0" x="{x}" y="{y}" hdg="{heading}" length="{length}">{shape}</geometry>
        </planView>
        <elevationProfile><elevation s="0" a="0" b="0" c="0" d="0"/></elevationProfile>
        <lanes><laneOffset s="0" a="0" b="0" c="0" d="0"/><laneSection s="0">
        <left>{side(1)}</left><center>{centre}</center><right>{side(-1)}</right></laneSection></lanes></road>"""


def _through(to):
    return f"""<predecessor elementType="road" elementId="1" contactPoint="end"/>
        <successor elementType="road" elementId="{to}" contactPoint="start"/>"""


def _connections(inner, outer):
    return f"""<connection id="{inner}0" incomingRoad="1" connectingRoad="{inner}" contactPoint="start">
        <laneLink from="-1" to="-1"/></connection>
        <connection id="{inner}1" incomingRoad="{outer}" connectingRoad="{inner}" contactPoint="end">
        <laneLink from="1" to="1"/></connection>"""


_FROM_JUNCTION = '<predecessor elementType="junction" elementId="9"/>'
OPENDRIVE = f"""<OpenDRIVE><header revMajor="1" revMinor="4">
    <geoReference>+lat_0=49 +lon_0=8</geoReference></header>
    {_road(1, 100, 50, 0, 40, '<successor elementType="junction" elementId="9"/>')}
    {_road(2, 164, 50, 0, 60, _FROM_JUNCTION)}
    {_road(3, 152, 62, math.pi / 2, 60, _FROM_JUNCTION)}
    {_road(4, 140, 50, 0, 24, _through(2), 9)}
    {_road(5, 140, 50, 0, 6 * math.pi, _through(3), 9, f'<arc curvature="{1 / 12}"/>')}
    <junction id="9">{_connections(4, 2)}{_connections(5, 3)}</junction></OpenDRIVE>"""


def _place(x, y, heading=0.0):
    return f'x="{x}" y="{-y}" z="0" yaw="{-math.degrees(heading)}"'


def _east(start, end):
    return "".join(f"<position {_place(x, LANE_Y)}/>" for x in range(start, end))


def _left_turn():
    angles = np.arange(0, math.pi / 2, 1 / TURN_RADIUS)
    turn = [_place(140 + TURN_RADIUS * math.sin(a), 62 - TURN_RADIUS * math.cos(a), a) for a in angles]
    north = [f"<position {_place(140 + TURN_RADIUS, y, math.pi / 2)}/>" for y in range(62, 75)]
    return _east(115, 140) + "".join(f'<position {place} command="LEFT"/>' for place in turn) + "".join(north)


def _actor(type_id, x, y, heading=0.0, speed=0.0, more=""):
    return f'<actor type="{type_id}" {_place(x, y, heading)} speed="{speed}" {more}/>'


def _route(id, kind, positions, actors="", more=""):
    scenario = f'<scenarios><scenario name="{kind}_1" type="{kind}"/></scenarios>'
    return (
        f'<route id="{id}" town="Town99" {more}><waypoints>{positions}</waypoints>{scenario}{actors}</route>'
    )


TURN, LIGHT, PARKED, SHORT, BROKEN = "1", "2", "3", "4", "5"
_PASSERS_BY = (
    _actor("vehicle.audi.tt", 135, 51.75, math.pi, speed=5)
    + _actor("walker.pedestrian.0001", 120, 44.5, speed=1.0)
    + _actor("static.prop.trafficcone01", 125, 45)
    + _actor("static.prop.dirtdebris01", 122, LANE_Y)
    + _actor("traffic.stop", 153.75 - 7, 62, -math.pi / 2)
)
_LIGHT = _actor("traffic.traffic_light", 134, LANE_Y - 3.5)
_PARKED_CAR = _actor("vehicle.audi.tt", 122, LANE_Y)
ROUTES = f"""<routes>
    {_route(TURN, "T_Junction", _left_turn(), _PASSERS_BY)}
    {_route(LIGHT, "VanillaSignalizedTurnEncounterRedLight", _left_turn(), _LIGHT, 'green_at="200"')}
    {_route(PARKED, "ParkedObstacle", _east(105, 135), _PARKED_CAR, 'ticks="160" skip="yes"')}
    {_route(SHORT, "ControlLoss", _east(105, 115), more='ticks="100"')}
    {_route(BROKEN, "Accident", _east(105, 115), more='crash="yes"')}
</routes>"""

_MESHES = "/Game/Carla/Static"
_CAR = f'mesh_path="{_MESHES}/Car/4Wheeled/ParkedVehicles/Lincoln/SM_LincolnParked.SM_LincolnParked"'
PARKED_HEADINGS = np.radians([90, -90, 180, 10, 30, -30, 135, -68])
_PROPS = (
    "".join(_actor("static.prop.mesh", 110 + 6 * n, 60, h, more=_CAR) for n, h in enumerate(PARKED_HEADINGS))
    + _actor("static.prop.mesh", 120, 40, more=f'mesh_path="{_MESHES}/Dynamic/Bar/SM_Table.SM_Table"')
    + _actor("static.prop.trafficwarning", 130, 40, math.pi / 2)
    + _actor("traffic.speed_limit.90", 102, LANE_Y - 3.5)  # behind the start
    + _actor("traffic.speed_limit.40", 115, LANE_Y + 7, math.pi)  # for the oncoming lane
    + _actor("traffic.speed_limit.60", 125, LANE_Y - 3.5)
)
PROPS_ROUTE = f"<routes>{_route('1', 'ControlLoss', _east(105, 200), _PROPS)}</routes>"


def install_carla(folder, maps):
    """A CARLA folder whose launcher, like the real one, is a script with the server as its child."""
    (folder / "PythonAPI/carla/agents").mkdir(parents=True)
    for file in DOUBLES.glob("stand_in*.py"):
        shutil.copy(file, folder / "PythonAPI/carla")
    (folder / "CarlaUE4/Content/Carla/Maps/OpenDrive").mkdir(parents=True)
    for town, text in maps.items():
        (folder / f"CarlaUE4/Content/Carla/Maps/OpenDrive/{town}.xodr").write_text(text)
    server = shlex.join([sys.executable, "-S", str(DOUBLES / "fake_server.py")])
    (folder / "CarlaUE4.sh").write_text(f'#!/bin/sh\n{server} "$@"\nexit $?\n')
    (folder / "CarlaUE4.sh").chmod(0o755)


def install(folder):
    """Set up the doubles, and return the environment variables that point at them."""
    install_carla(folder / "carla", {"Town99": OPENDRIVE})
    shutil.copytree(DOUBLES / "checkout", folder / "checkout")
    (folder / "checkout/leaderboard/data").mkdir()
    (folder / "checkout/leaderboard/data/bench2drive220.xml").write_text(ROUTES)
    return {
        "BENCH2DRIVE_ROOT": str(folder / "checkout"),
        "CARLA_ROOT": str(folder / "carla"),
        "BENCH2DRIVE_PYTHON": os.environ.get("BENCH2DRIVE_PYTHON", sys.executable),
        "TRIPWIRE": str(folder / "tripwire"),
    }


def descendants(word="", of=None):
    """The live processes that this one started, directly or not, whose command holds `word`."""
    found = []
    for process in psutil.Process(of).children(recursive=True):
        try:
            if is_alive(process) and word in " ".join(process.cmdline()):
                found.append(process)
        except psutil.NoSuchProcess:
            pass
    return found


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
