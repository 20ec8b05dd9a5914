"""The largest input that is accepted. Each limit lies well above what real data sets hold."""

from olcl_gym.errors import ScenarioError

MAX_RECORD_BYTES = 64 * 2**20  # one scene in a file; a WOMD record takes about 1 MB
MAX_VALUES = 4_000_000  # lists, numbers and other values that one pickle or JSON file spells out
MAX_OBJECTS = 4096
MAX_STEPS = 20_000
MAX_STATES = 2_000_000  # objects times steps, and lights times steps
MAX_LIGHTS = 4096
MAX_FEATURES = 100_000
MAX_MAP_POINTS = 2_000_000
MAX_LINKS = 500_000  # between lanes, and from stop signs to lanes
MAX_ROUTE_POINTS = 200_000
MAX_ROUTE_LENGTH = 100_000  # m
MAX_MAP_LENGTH = 30_000_000  # m along all features, and from each to the next
MAX_PATHS = 1000  # that a record offers for the ego; WOMD has 45
MAX_TEXT = 256  # characters in an id or a tag
MAX_DISTANCE = 50_000.0  # m from the scene's origin, along each axis
MAX_DRIVE = 30_000.0  # m that the ego drives
MAX_SPEED = 1000.0  # m/s; tracking glitches in WOMD reach 125
MAX_SIZE = 200.0  # m, along one side of a box


def at_most(count: int, limit: int, what: str) -> None:
    """Refuse a count above its limit."""
    if count > limit:
        raise ScenarioError(f"{count:,} {what} is over the limit of {limit:,}")


def check_log_size(objects: int, steps: int) -> None:
    """Refuse a log that is too large. Readers call this before they allocate it."""
    at_most(objects, MAX_OBJECTS, "objects")
    at_most(steps, MAX_STEPS, "steps")
    at_most(objects * steps, MAX_STATES, "object states (objects times steps)")


def check_lights_size(lights: int, steps: int) -> None:
    """Refuse a table of light states that is too large."""
    at_most(lights, MAX_LIGHTS, "traffic lights")
    at_most(lights * steps, MAX_STATES, "light states (lights times steps)")


def check_map_size(features: int, points: int, links: int) -> None:
    """Refuse a map that is too large."""
    at_most(features, MAX_FEATURES, "map features")
    at_most(points, MAX_MAP_POINTS, "map points")
    at_most(links, MAX_LINKS, "links between map features")
