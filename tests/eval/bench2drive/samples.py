"""Made-up route files, records, drives and a map."""

import json

import numpy as np

from olcl_gym.eval.bench2drive import score_files, summarize

TYPES = ["HighwayExit", "Accident", "ControlLoss", "InvadingTurn", "T_Junction"]  # one for each ability


def route_xml(route_id, scenario_type, town="Town01", points=((0, 0), (2, 0))):
    positions = "".join(f'<position x="{x}" y="{y}" z="0"/>' for x, y in points)
    return (
        f'<route id="{route_id}" town="{town}"><waypoints>{positions}</waypoints>'
        f'<scenarios><scenario name="{scenario_type}_1" type="{scenario_type}"/></scenarios></route>'
    )


def write_routes(path, count=10):
    """Routes 0…count-1, which take turns at the five abilities."""
    path.write_text(f"<routes>{''.join(route_xml(n, TYPES[n % 5]) for n in range(count))}</routes>")
    return path


def entry(route_id, completion=100.0, penalty=1.0, *, rep=0, status=None, town="Town01", **infractions):
    name = f"RouteScenario_{route_id}_rep{rep}"
    return {
        "index": 0,
        "route_id": name,
        "town_name": town,
        "save_name": f"{name}_{town}",
        "status": status or ("Completed" if completion == 100 else "Failed - TickRuntime"),
        "infractions": {"red_light": [], "stop_infraction": [], "min_speed_infractions": [], **infractions},
        "scores": {
            "score_route": completion,
            "score_penalty": penalty,
            "score_composed": completion * penalty,
        },
    }


def speeds(*percents):
    return [f"Average speed is {percent}% of the surrounding traffic's one" for percent in percents]


def write_results(path, entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"_checkpoint": {"records": list(entries)}}, indent=1))
    return path


def summary(*arguments, **settings):
    return summarize(score_files(*arguments, **settings))


def generated_drive(seed):
    """The content of a `metric_info.json` whose signals wander about the comfort limits."""
    random = np.random.RandomState(seed)  # This generator's stream is fixed across NumPy versions.
    length = [3, 4, 5, 6, 7, 19, 20, 21, 39, 40][seed] if seed < 10 else random.randint(41, 600)
    time = np.arange(length) * 0.05

    def wave(amplitude, fastest):
        swing = np.sin(random.uniform(0.2, fastest) * time + random.uniform(0, 6))
        return random.uniform(0, amplitude) * (swing + 0.03 * random.randn(length))

    along, across, yaw_rate = wave(5, 5) - 0.7, wave(6.5, 7), wave(1.4, 2)
    yaw_rate += 2 * np.pi * (random.rand(length) < 0.03)  # jumps that unwrapping removes
    yaw, pitch = wave(3, 1), wave(0.2, 1)
    forward = np.stack([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)], 1)
    right = np.stack([-np.sin(yaw), np.cos(yaw), 0 * yaw], 1)
    columns = {
        "acceleration": along[:, None] * forward + across[:, None] * right + [0, 0, 3],
        "angular_velocity": np.stack([wave(9, 1), wave(9, 1), yaw_rate], 1),
        "forward_vector": forward,
        "right_vector": right,
        "location": np.zeros((length, 3)),
        "rotation": np.zeros((length, 3)),
    }
    return {
        str(n): {name: rows[n].round(5).tolist() for name, rows in columns.items()} for n in range(length)
    }


def write_drive(folder, drive):
    folder.mkdir(parents=True)
    (folder / "metric_info.json").write_text(json.dumps(drive))
    return folder / "metric_info.json"


def _road(number, start, length, links, junction=-1):
    lanes = "".join(
        f'<lane id="{lane}" type="driving"><link><predecessor id="{lane}"/><successor id="{lane}"/></link>'
        '<width sOffset="0" a="4" b="0" c="0" d="0"/><roadMark sOffset="0" type="broken" laneChange="both"/>'
        "</lane>"
        for lane in (-1, -2)
    )
    return (
        f'<road id="{number}" length="{length}" junction="{junction}"><link>{links}</link><planView>'
        f'<geometry s="0" x="{start}" y="0" hdg="0" length="{length}"><line/></geometry></planView>'
        '<lanes><laneSection s="0"><center><lane id="0" type="none">'
        '<roadMark sOffset="0" type="solid" laneChange="none"/></lane></center>'
        f"<right>{lanes}</right></laneSection></lanes></road>"
    )


def straight_map():
    """Two lanes along x, at y = 2 and 6: a road to 60 m, a junction to 80 m, and a dead end at 140 m."""
    to_road = '<{} elementType="road" elementId="{}" contactPoint="{}"/>'
    to_junction = '<{} elementType="junction" elementId="9"/>'
    through = to_road.format("predecessor", 1, "end") + to_road.format("successor", 3, "start")
    return (
        "<OpenDRIVE><header><geoReference>+lat_0=0 +lon_0=0</geoReference></header>"
        + _road(1, 0, 60.3, to_junction.format("successor"))
        + _road(2, 60.3, 20.3, through, junction=9)
        + _road(3, 80.6, 60.3, to_junction.format("predecessor"))
        + '<junction id="9"><connection id="0" incomingRoad="1" connectingRoad="2" contactPoint="start">'
        '<laneLink from="-1" to="-1"/><laneLink from="-2" to="-2"/></connection></junction></OpenDRIVE>'
    )
