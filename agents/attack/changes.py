"""What a change is, and how to draw, vary and shrink one. Each function takes and returns many."""

import numpy as np

from olcl_gym.agents.attack.courses import Course
from olcl_gym.conventions import DT, Array
from olcl_gym.kernels.records import record

# One road user changes its speed, or swerves, or both, and afterwards makes its way back to its log.
CHANGE = record(
    track="f8",
    speed_step="f8",  # the log step at which it begins to change its speed
    speed="f8",  # m/s added to its logged speed. With 0, it keeps that
    effort="f8",  # the share of its hardest acceleration or braking with which it does so
    speed_seconds="f8",  # after which it begins to return to its logged timing
    swerve_step="f8",
    offset="f8",  # m to the left of its logged path. With 0, it keeps to that
    drift="f8",  # m/s at which it moves sideways
    swerve_seconds="f8",  # after which it begins to return to the path
    ego_left="f8",  # m by which the ego's start is shifted
    ego_turn="f8",  # rad
    ego_speed="f8",  # m/s
)
EGO_SHIFT = {"ego_left": 0.5, "ego_turn": 0.05, "ego_speed": 1.0}  # the largest, either way
LEAD_STEPS = (
    10  # a change begins at least this long before the crash, and the scene goes on this long after it
)
LONGEST = 8.0  # s for which a change is held
_SLIGHTEST = {"speed": 0.2, "offset": 0.1}  # anything less is no change
_FIELDS = CHANGE.names or ()
_AMOUNTS = np.isin(_FIELDS, ["speed", "offset", "speed_seconds", "swerve_seconds", *EGO_SHIFT])


class Changes:
    """The changes that one road user can make, in a scene whose drive ends at `last_step`."""

    def __init__(self, course: Course, last_step: int, rng: np.random.Generator) -> None:
        self.course, self._rng, limit = course, rng, course.limits[0]
        self.steps = np.flatnonzero(course.can_begin[: max(last_step - 2 * LEAD_STEPS + 1, 0)])
        steps = (self.steps[0], self.steps[-1]) if len(self.steps) else (0, 0)
        ranges = {
            "track": (course.track, course.track),
            "speed_step": steps,
            "speed": (-course.speeds.max(), limit["faster"]),
            "effort": (0.15, 1.0),
            "speed_seconds": (0.5, LONGEST),
            "swerve_step": steps,
            "offset": (-limit["offset"], limit["offset"]),
            "drift": (0.3, limit["drift"]),
            "swerve_seconds": (0.5, LONGEST),
            **{name: (-most, most) for name, most in EGO_SHIFT.items()},
        }
        self._low, self._high = np.array([ranges[name] for name in _FIELDS], float).T

    def drawn(self, count: int) -> Array:
        """Random changes. Many alter only the speed or only the path, and half leave the ego as it is."""
        changes = _as_changes(self._rng.uniform(self._low, self._high, (count, len(_FIELDS))))
        sort, delay = self._rng.random(count), self._rng.normal(0.5 / DT, 1 / DT, count)
        changes["speed"][sort < 0.15], changes["offset"][sort > 0.7] = 0, 0
        together = self._rng.random(count) < 0.5  # as when a car cuts in and brakes
        changes["swerve_step"][together] = (changes["speed_step"] + delay)[together]
        for name in EGO_SHIFT:
            changes[name][::2] = 0
        return self._tidied(_as_numbers(changes))

    def varied(self, parents: Array, count: int) -> Array:
        """Changes near these, each with about half of its numbers moved, some by little and some by much."""
        return self._tidied(self._moved(_as_numbers(parents)[self._rng.integers(len(parents), size=count)]))

    def shrunk(self, parent: Array, count: int) -> Array:
        """Changes like this one, (1,), with parts of it left out or lessened, and their timing varied."""
        numbers = _as_numbers(parent).repeat(count, axis=0)
        varied, chance = self._moved(numbers), self._rng.random(numbers.shape)
        lessened = numbers * np.select(
            [chance < 0.15, chance < 0.6], [0, self._rng.random(chance.shape) ** 0.4], 1
        )
        changes = _as_changes(np.where(_AMOUNTS, lessened, varied))
        for name in EGO_SHIFT:
            changes[name][::2] = 0
        return self._tidied(_as_numbers(changes))

    def _moved(self, numbers: Array) -> Array:
        spread = np.exp(self._rng.uniform(np.log(0.02), np.log(0.3), (len(numbers), 1)))
        moves = self._rng.normal(size=numbers.shape) * (self._rng.random(numbers.shape) < 0.5)
        return numbers + spread * moves * (self._high - self._low)

    def _tidied(self, numbers: Array) -> Array:
        """Changes within the ranges, that begin where they can, in the round figures that tables show."""
        changes = _as_changes(numbers.clip(self._low, self._high).round(3))
        for name in "speed_step", "swerve_step":
            changes[name] = self.steps[np.searchsorted(self.steps, changes[name].round())]
        for name, least in _SLIGHTEST.items():
            changes[name][np.abs(changes[name]) < least] = 0
        return changes[(changes["speed"] != 0) | (changes["offset"] != 0)]


def size_of(changes: Array, moved: Array | float) -> Array:
    """What shrinking lessens: the metres that the road user moves, and one more for each full ego shift."""
    return moved + np.sum([np.abs(changes[name]) / most for name, most in EGO_SHIFT.items()], axis=0)


def _as_numbers(changes: Array) -> Array:
    return changes.view(float).reshape(-1, len(_FIELDS))


def _as_changes(numbers: Array) -> Array:
    return numbers.view(CHANGE)[:, 0]
