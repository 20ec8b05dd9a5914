"""Route files of Bench2Drive and the CARLA Leaderboard, and subsets of them."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from olcl_gym.bench2drive.abilities import ABILITIES, abilities_of
from olcl_gym.bench2drive.files import Bench2DriveFileError, read_bytes
from olcl_gym.errors import SettingsError

DEV10 = ("2091", "3255", "3514", "17569", "25378", "25381", "25424", "26405", "27494", "28198")


@dataclass(frozen=True)
class BenchmarkRoute:
    """One route. Positions are in CARLA's left-handed world frame."""

    id: str
    town: str
    scenario_types: tuple[str, ...]  # One on a Bench2Drive route, many on a Leaderboard route.
    waypoints: np.ndarray = field(compare=False, repr=False)  # (N, 3) x, y, z in metres
    version: str = field(default="0.0.4", compare=False)  # of Bench2Drive, whose published tables it suits

    @property
    def scenario_type(self) -> str:
        """The type of the route's only scenario; empty if it has none or several."""
        return self.scenario_types[0] if len(self.scenario_types) == 1 else ""

    @property
    def abilities(self) -> tuple[str, ...]:
        """The abilities that this route counts towards."""
        return abilities_of(self.scenario_type)


def read_routes(path: str | Path) -> list[BenchmarkRoute]:
    """The routes of an XML route file, in file order."""
    path = Path(path).expanduser()
    content = read_bytes(path)
    try:
        root = ElementTree.fromstring(content)
    except DefusedXmlException as error:
        raise Bench2DriveFileError(f"{path} declares XML entities. Remove its DOCTYPE.") from error
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise Bench2DriveFileError(
            f"{path} is not valid XML ({error}). Give a whole route file, such as bench2drive220.xml."
        ) from error
    routes = [_route(element, path) for element in root.iter("route")]
    if not routes:
        raise Bench2DriveFileError(f"{path} has no <route>. Give a route file, such as bench2drive220.xml.")
    repeated = [name for name, count in Counter(route.id for route in routes).items() if count > 1]
    if repeated:
        raise Bench2DriveFileError(f"{path} has route {repeated[0]} twice. Give each route its own id.")
    # The tables of 0.0.3 use bench2drive220.xml, which holds Dev10. Those of 0.0.4 use a file of their own.
    if "bench2drive220" in path.name or {route.id for route in routes} >= set(DEV10):
        return [replace(route, version="0.0.3") for route in routes]
    return routes


def _route(element: Element, path: Path) -> BenchmarkRoute:
    name, town = element.get("id", "").strip(), element.get("town", "").strip()
    if not name or not town:
        raise Bench2DriveFileError(f"{path} has a <route> without an id or a town. Add both.")
    bad_position = f"{path}: route {name} has a waypoint whose x, y or z is not a number. Correct it."
    positions = element.iterfind("waypoints/position")
    try:
        waypoints = np.array([[float(point.get(axis, "")) for axis in "xyz"] for point in positions])
    except ValueError as error:
        raise Bench2DriveFileError(bad_position) from error
    if not np.isfinite(waypoints).all():
        raise Bench2DriveFileError(bad_position)
    types = tuple(scenario.get("type", "") for scenario in element.iterfind("scenarios/scenario"))
    return BenchmarkRoute(name, town, types, waypoints.reshape(-1, 3))


def select_routes(
    routes: Sequence[BenchmarkRoute], subset: str | int | Iterable[str | int] | None
) -> list[BenchmarkRoute]:
    """The chosen routes, in file order.

    Args:
        routes: A whole route file.
        subset: Ids, as a list or separated by commas. `A-B` is every route from A to B in file order,
            as in the evaluator; `dev10` is the Dev10 set; `balanced:N` or `balanced:N:SEED` is
            `balanced_sample`. None or `all` keeps every route.
    """
    if subset is None:
        return list(routes)
    text = str(subset) if isinstance(subset, str | int) else ",".join(map(str, subset))
    places = {route.id: place for place, route in enumerate(routes)}
    chosen: set[str] = set()
    for term in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split():
        chosen.update(_ids(term, routes, places))
    if not chosen:
        raise SettingsError("the route subset is empty; give route ids, 'dev10' or 'balanced:N'")
    return [route for route in routes if route.id in chosen]


def _ids(term: str, routes: Sequence[BenchmarkRoute], places: dict[str, int]) -> Sequence[str]:
    if term in places:
        return [term]
    if term.lower() == "all":
        return list(places)
    if sample := re.fullmatch(r"balanced:(\d{1,9})(?::(\d{1,20}))?", term.lower()):
        return [route.id for route in balanced_sample(routes, int(sample[1]), int(sample[2] or 0))]
    if term.lower() == "dev10":
        if not places.keys() >= set(DEV10):
            raise SettingsError("Dev10 is a subset of bench2drive220.xml; this route file lacks its routes")
        return DEV10
    first, _, last = term.partition("-")
    if first not in places or last not in places:
        raise SettingsError(
            f"no route {term!r} in the route file; give ids (such as {', '.join(list(places)[:3])}), "
            "a range of two ids, 'dev10' or 'balanced:N'"
        )
    if places[first] > places[last]:
        raise SettingsError(f"route {last} comes before {first} in the route file; write {last}-{first}")
    return [route.id for route in routes[places[first] : places[last] + 1]]


def balanced_sample(routes: Sequence[BenchmarkRoute], count: int, seed: int = 0) -> list[BenchmarkRoute]:
    """`count` routes, in file order, spread evenly over abilities and then over scenario types.

    With the same seed, a larger sample contains the smaller one, so a run can be extended.
    """
    if not 1 <= count <= len(routes):
        raise SettingsError(f"cannot sample {count} of {len(routes)} routes; choose 1 to {len(routes)}")
    pool = random.Random(seed).sample(list(routes), len(routes))
    covered = dict.fromkeys(ABILITIES, 0)
    types: Counter[str] = Counter()
    tested = {route.id: route.abilities for route in routes}

    def surplus(route: BenchmarkRoute) -> tuple[float, int]:
        most_covered = max((covered[ability] for ability in tested[route.id]), default=np.inf)
        return most_covered, types[route.scenario_type]

    chosen = set()
    for _ in range(count):
        route = min(pool, key=surplus)
        pool.remove(route)
        chosen.add(route.id)
        types[route.scenario_type] += 1
        for ability in tested[route.id]:
            covered[ability] += 1
    return [route for route in routes if route.id in chosen]
