"""The sizes and ranges of the planner's view."""

import dataclasses
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

from gymnasium import spaces

from olcl_gym.conventions import DT, Array
from olcl_gym.errors import SettingsError, check_choice

VERSION = 1  # of the JSON form, and of what the arrays mean
LONGEST_HISTORY = 20.0  # s
# The least and the most of each number.
_COUNTS = {
    **dict.fromkeys(("objects", "statics", "lanes", "edges", "lines", "crosswalks", "stops"), (0, 4096)),
    **dict.fromkeys(("lane_points", "line_points", "crosswalk_points"), (2, 256)),
    "route_points": (0, 4096),
}
_METRES = {
    **dict.fromkeys(("object_range", "map_range", "line_length", "goal_distance"), (1.0, 10_000.0)),
    "route_spacing": (0.1, 100.0),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SceneObservation:
    """The scene around the ego as a dict of unscaled arrays. `observation="scene"` has these defaults.

    Each count is the number of rows, which hold the nearest things first. A count of 0 leaves that part out.

    Attributes:
        history: Seconds of the past, besides the present.
        history_dt: Seconds between the states of a history, a multiple of 0.1.
        objects: Vehicles, pedestrians and cyclists.
        statics: Cones, barriers and the like.
        object_range: Metres within which both are shown.
        lanes: Whole lanes.
        lane_points: Points on a lane's centre line, and on each border.
        edges: Pieces of road edge.
        lines: Pieces of painted line.
        line_points: Points on a piece of either.
        line_length: The longest such piece, in metres.
        crosswalks: Crosswalks.
        crosswalk_points: Points around one.
        stops: Stop lines of lights and signs.
        map_range: Metres within which all of those are shown.
        route_points: Points on the route line.
        route_spacing: Metres between them.
        goal_distance: Metres along the route to the goal. None leaves the goal out.
        function: Turns a batch of views into the batch of observations: an array, or a dict of arrays.
        space: The space of one such observation. By default it is derived from a call on an empty view.
    """

    history: float = 2.0
    history_dt: float = DT
    objects: int = 32
    statics: int = 8
    object_range: float = 100.0
    lanes: int = 32
    lane_points: int = 20
    edges: int = 32
    lines: int = 16
    line_points: int = 10
    line_length: float = 20.0
    crosswalks: int = 8
    crosswalk_points: int = 10
    stops: int = 16
    map_range: float = 100.0
    route_points: int = 60
    route_spacing: float = 2.0
    goal_distance: float | None = 50.0
    function: Callable[[dict[str, Array]], Any] | None = None
    space: spaces.Space | None = dataclasses.field(default=None, hash=False)

    def __post_init__(self) -> None:
        for name, bounds in _COUNTS.items():
            self._take(name, Integral, *bounds)
        for name, metres in _METRES.items():
            if name != "goal_distance" or self.goal_distance is not None:
                self._take(name, Real, *metres)
        self._take("history", Real, 0, LONGEST_HISTORY)
        self._take("history_dt", Real, DT, LONGEST_HISTORY)
        if abs(self.history_dt - self.stride * DT) > 1e-6:
            raise SettingsError(f"history_dt must be a multiple of {DT} s, not {self.history_dt}.")
        if abs(self.history - (self.history_states - 1) * self.history_dt) > 1e-6:
            raise SettingsError(f"history must be a multiple of history_dt, {self.history_dt} s.")
        if not (self.function is None or callable(self.function)):
            raise SettingsError(f"function must be a function of a batch of views, not {self.function!r}.")
        if self.space is not None and not (self.function and isinstance(self.space, spaces.Space)):
            raise SettingsError("space is the Gymnasium space of what `function` returns for one env.")

    def _take(self, name: str, kind: type, least: float, most: float) -> None:
        """Check a number, and keep it as Python's own type, which JSON can hold."""
        value: Any = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, kind) or not least <= float(str(value)) <= most:
            noun = "a whole number" if kind is Integral else "a number"
            raise SettingsError(f"{name} must be {noun} from {least:g} to {most:g}, not {value!r}.")
        object.__setattr__(self, name, (int if kind is Integral else float)(str(value)))

    @property
    def stride(self) -> int:
        """Steps between the states of a history."""
        return round(self.history_dt / DT)

    @property
    def history_states(self) -> int:
        """States in a history, the present included."""
        return round(self.history / self.history_dt) + 1

    def to_json(self) -> dict[str, Any]:
        """Plain values for a JSON file. Of a function, only the name is kept."""
        values = {"version": VERSION, **{name: getattr(self, name) for name in _NUMBERS}}
        if self.function is not None:
            named = self.function if hasattr(self.function, "__qualname__") else type(self.function)
            values["function"] = f"{named.__module__}:{named.__qualname__}"
        return values

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "SceneObservation":
        """The inverse of `to_json`. A file never chooses code to run, so one with a function is refused."""
        if "function" in values:
            raise SettingsError(
                f"This observation was made by the function {values['function']}, which a file cannot hold. "
                "Give it again, as in as_policy(model, observation=SceneObservation(function=...))."
            )
        if values.get("version", VERSION) != VERSION:
            raise SettingsError("This observation was saved by a newer olcl-gym. Upgrade to use it.")
        for name in values.keys() - {"version"}:
            check_choice("SceneObservation setting", name, _NUMBERS)
        return cls(**{name: values[name] for name in _NUMBERS if name in values})


_NUMBERS = [
    each.name for each in dataclasses.fields(SceneObservation) if each.name not in ("function", "space")
]


def as_scene_observation(observation: Any) -> SceneObservation | None:
    """The view that an `observation` setting stands for, or None if that names another kind."""
    if isinstance(observation, SceneObservation):
        return observation
    if isinstance(observation, Mapping):
        return SceneObservation.from_json(observation)
    if observation is SceneObservation or (isinstance(observation, str) and observation == "scene"):
        return SceneObservation()
    return SceneObservation(function=observation) if callable(observation) else None
