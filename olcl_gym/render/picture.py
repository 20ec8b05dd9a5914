"""Top-down pictures of a drive, whichever backend made it."""

import math
from collections.abc import Iterator

import numpy as np

from olcl_gym.conventions import DT, HISTORY, OPEN_LOOP, REACTIVE, Array, LightState
from olcl_gym.errors import SettingsError
from olcl_gym.kernels.geometry import on_same_level
from olcl_gym.render import theme
from olcl_gym.render.annotations import Moment, moment_of
from olcl_gym.render.backdrop import Backdrop
from olcl_gym.render.overlay import draw_overlay
from olcl_gym.render.raster import ALPHA, RED, paint
from olcl_gym.render.shapes import (
    KIND_COLOURS,
    boxes,
    directions_of,
    discs,
    line,
    outlines,
    points_of,
    road_users,
)
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.scene import Scene

SIZE = 512  # px
SMALLEST, LARGEST = 128, 2048  # px
NARROWEST, WIDEST = 10.0, 500.0  # m across
LOOK_AHEAD = 0.12  # of the view's span, from the ego to the centre
TRAIL = 100  # steps
OFF_LOG = 0.5  # m from its log, at which a road user is shown as reacting
FLASH = 6  # steps for which a ring spreads from an incident

# Uncompiled, the kernel takes arrays.
_on_same_level = on_same_level.py_func  # type: ignore[attr-defined]

_SIGNALS = {"STOP": theme.RED, "CAUTION": theme.AMBER, "GO": theme.GREEN, "UNKNOWN": theme.ZEBRA}
LIGHT_COLOURS = np.array([_SIGNALS[state.name.split("_")[-1]] for state in LightState])
USER_COLOURS = np.array([*KIND_COLOURS, theme.REACTING, theme.AGENT], "f4")
_REACTING, _AGENT = len(KIND_COLOURS), len(KIND_COLOURS) + 1


def usual_span(scene: Scene) -> float:
    """The metres across a view: from 48 to 90, more the faster the ego starts."""
    start = scene.log[scene.start]
    return min(48 + 1.2 * math.hypot(start["vx"], start["vy"]), 90)


def looks_of(drive: Drive, states: Array, steps: Array | int) -> tuple[Array, Array]:
    """For other road users at these steps: an index into `USER_COLOURS`, and whether on the ego's level."""
    scene, ego, looks = drive.scene, drive.ego.take(steps, mode="clip"), states["kind"].astype(np.uint8)
    if drive.mode == REACTIVE and not drive.live and len(scene.states):
        cells = states["track"].astype(int) * scene.state_at.shape[1] + steps
        places = scene.state_at.take(cells, mode="clip")
        strays = np.abs(points_of(states) - points_of(scene.states.take(places))) > OFF_LOG
        looks[strays & (places >= 0) & (steps <= scene.log_end)] = _REACTING
    looks[np.isin(states["track"], drive.extras.get("controlled", ()))] = _AGENT
    return looks, _on_same_level(states["z"] - ego["z"], np.abs(points_of(states) - points_of(ego)))


class Painter:
    """Draws drives of one scenario. It keeps the map that it has painted, so use one for many frames.

    The camera follows the ego, and keeps the direction in which the ego starts at the top.

    Args:
        scene: The scene of any of those drives.
        size: The width and height in pixels.
        span: The same in metres. By default, `usual_span`.
    """

    def __init__(self, scene: Scene, size: int = SIZE, span: float | None = None) -> None:
        start = scene.log[scene.start]
        span = usual_span(scene) if span is None else span
        if size != int(size) or not SMALLEST <= size <= LARGEST:
            raise SettingsError(
                f"size must be a whole number from {SMALLEST} to {LARGEST} pixels, not {size}."
            )
        if not NARROWEST <= span <= WIDEST:
            raise SettingsError(f"span must be from {NARROWEST:g} to {WIDEST:g} metres, not {span}.")
        self.scene, self.size, self.span = scene, int(size), span
        self._backdrop = Backdrop(scene, complex(directions_of(start)), size / span)
        self._stroke = max(0.22, 1.2 * span / size)  # m

    def draw(self, drive: Drive, step: int | None = None, caption: str = "") -> Array:
        """A new (size, size, 3) uint8 RGB picture of a log step, by default the drive's latest."""
        step = drive.last_step if step is None else step
        if not 0 <= step <= drive.last_step:
            raise SettingsError(f"The drive has steps 0 to {drive.last_step}, and no step {step}.")
        moment, (left, top) = moment_of(drive, step), self._corner(drive, step)
        image = self._backdrop.crop(left, top, self.size)
        shapes = [
            self._lights(drive, step),
            *self._paths(drive, step, moment),
            *self._others(drive, step, moment),
            *self._ego(drive, step, moment),
            *self._incidents(drive, step, moment),
        ]
        paint(image, np.concatenate(shapes), self._backdrop.view(left, top))
        draw_overlay(
            image,
            drive.mode,
            (step - drive.start_step) * DT,
            moment,
            caption,
            self._tags(drive, step, moment, complex(left, top)),
        )
        return image

    def pixel_of(self, drive: Drive, step: int, x: float, y: float) -> tuple[float, float]:
        """The column and row at which a point of the scene appears in the picture of a step."""
        pixel, (left, top) = self._backdrop.pixels(np.array(complex(x, y))), self._corner(drive, step)
        return float(pixel.real - left), float(pixel.imag - top)

    def _corner(self, drive: Drive, step: int) -> tuple[int, int]:
        # The mean heading of the last second, or the view would shake with the steering.
        ahead = directions_of(drive.ego[max(step - HISTORY, 0) : step + 1]).mean()
        centre = complex(self._backdrop.pixels(points_of(drive.ego[step]) + LOOK_AHEAD * self.span * ahead))
        return round(centre.real) - self.size // 2, round(centre.imag) - self.size // 2

    def _tags(
        self, drive: Drive, step: int, moment: Moment, corner: complex
    ) -> list[tuple[float, float, str]]:
        """Label the logged ego's outline, to its right, once it has parted from the ego or the plan."""
        if moment.ghost_step is None:
            return []
        ghost, own = (
            drive.scene.log[moment.ghost_step],
            moment.plan[-1] if drive.mode == OPEN_LOOP else drive.ego[step],
        )
        if abs(points_of(ghost) - points_of(own)) < own["length"]:
            return []
        centre, along = (
            complex(self._backdrop.pixels(points_of(ghost))) - corner,
            self._backdrop.pixels(directions_of(ghost)),
        )
        half_width = (abs(along.real) * ghost["length"] + abs(along.imag) * ghost["width"]) / 2
        return [(centre.real + half_width, centre.imag, "log")]

    def _lights(self, drive: Drive, step: int) -> Array:
        x, y, _ = drive.scene.light_points.T
        bars = boxes(x + 1j * y, self._backdrop.light_directions, 0.7, 2.9, theme.KERB, 0.35)
        bars[:, RED:ALPHA] = LIGHT_COLOURS[drive.scene.light_states[step]]
        return bars

    def _paths(self, drive: Drive, step: int, moment: Moment) -> Iterator[Array]:
        """The log's path, the ego's trail, and the plan among its candidates."""
        scene, stroke = drive.scene, self._stroke
        yield discs(
            points_of(scene.log[scene.start : scene.log_end + 1 : 2]), 1.3 * stroke, theme.GHOST, alpha=0.7
        )
        yield line(
            points_of(drive.ego[max(step - TRAIL, drive.start_step) : step + 1]), 1.2 * stroke, theme.EGO
        )
        for path in moment.alternatives:
            yield line(path, 0.7 * stroke, theme.CANDIDATE)
            yield discs(path[-1], 2.2 * stroke, theme.CANDIDATE)
        if len(moment.plan):
            plan = points_of(moment.plan)
            yield line(plan, 1.6 * stroke, theme.PLAN)
            yield discs(plan[10::10], 3.6 * stroke, theme.PLAN)

    def _others(self, drive: Drive, step: int, moment: Moment) -> Iterator[Array]:
        frame = drive.frame(step)
        looks, on_level = looks_of(drive, frame, step)
        colours = USER_COLOURS[looks]
        colours[frame["track"] == moment.touched] = theme.RED
        yield road_users(frame, colours, np.where(on_level, 1.0, 0.25))

    def _ego(self, drive: Drive, step: int, moment: Moment) -> Iterator[Array]:
        """The outline of the logged ego, that of the plan's last pose, and the ego itself."""
        if moment.ghost_step is not None:
            ghost = drive.scene.log[moment.ghost_step : moment.ghost_step + 1]
            yield outlines(ghost, theme.GHOST, 0, alpha=0.16)
            yield outlines(ghost, theme.GHOST, 0.8 * self._stroke, alpha=0.85)
        if drive.mode == OPEN_LOOP:
            yield outlines(moment.plan[-1:], theme.PLAN, self._stroke)
        yield road_users(drive.ego[step : step + 1], np.array([theme.EGO]), np.ones(1))

    def _incidents(self, drive: Drive, step: int, moment: Moment) -> Iterator[Array]:
        for incident in moment.incidents:
            colour = theme.RED if incident.failure else theme.AMBER
            yield discs(incident.place, 4.0, colour, alpha=0.25)
            yield discs(incident.place, 4.0, colour, self._stroke)
            yield discs(incident.place, 0.9, colour)
            if drive.mode != OPEN_LOOP and (age := (step - incident.step) / FLASH) < 1:
                yield discs(incident.place, 7 + 9 * age, colour, 1.5 * self._stroke, alpha=1 - age)


def draw(
    drive: Drive, step: int | None = None, size: int = SIZE, span: float | None = None, caption: str = ""
) -> Array:
    """One picture of a drive, as (size, size, 3) uint8 RGB. For many, `Painter` is faster."""
    return Painter(drive.scene, size, span).draw(drive, step, caption)
