"""The scenes that an env draws its episodes from."""

import dataclasses
import functools
import time
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import open_scenarios
from olcl_gym.sim.draws import PLACE, draw_item
from olcl_gym.sim.prepare import read_scene
from olcl_gym.sim.scene import Scene

PACK_AFTER = 20.0  # s spent on reading scenes, after which packing them is worth a word


class ScenePool:
    """A source's scenes, by item, where kernels can draw them.

    Those that a store holds ready are driven in the mapped file. Others are prepared when they are first
    drawn, and kept within a memory budget.
    """

    def __init__(self, scenarios: Any, cache_mb: float) -> None:
        if not (isinstance(cache_mb, int | float | np.number) and cache_mb >= 0):
            raise SettingsError(f"cache_mb must be a number of megabytes from 0, not {cache_mb!r}.")
        self.source, self.cache_mb = open_scenarios(scenarios), cache_mb
        self.cumulative_weights = np.empty(0)
        self._scenes: dict[int, Scene] = {}
        self.attached: dict[Any, Any] = {}  # what has been prepared for a scene, such as its agents
        self._placed: set[int] = set()  # those of them that `places` points to
        self._spare_bytes = cache_mb * 2**20
        self._made, self._reading_seconds = time.perf_counter(), 0.0

    def __reduce__(self) -> tuple:
        # Addresses mean nothing to a copy, which prepares and maps its own scenes.
        return ScenePool, (self.source, self.cache_mb), {"cumulative_weights": self.cumulative_weights}

    @functools.cached_property
    def places(self) -> Array:
        """(S,) `PLACE`: where each scene is. Reading this counts the source."""
        places = np.zeros(len(self.source), PLACE)
        places["shared"], places["size"] = self.source.mapped_blocks().T
        return places

    @functools.cached_property
    def ids(self) -> Array:
        """(S,) the id of each scene that has a place, and None for the others."""
        ids, ready = np.full(len(self.places), None), np.flatnonzero(self.places["size"])
        ids[ready] = [self.source.read_id(item) for item in ready.tolist()]
        return ids

    def scene(self, item: int) -> Scene:
        """One scene, for Python."""
        return self._scenes.get(item) or read_scene(self.source, item)

    def kept_scene(self, item: int, in_use: Array) -> Scene:
        """The same, kept for next time. Others may make way for it, but none of those `in_use`."""
        if item not in self._scenes:
            started = time.perf_counter()
            self._scenes[item] = read_scene(self.source, item)
            self._note_reading(item, time.perf_counter() - started)
            self._spare_bytes -= memory_of(self._scenes[item])
            self._evict(item, in_use)
        return self._scenes[item]

    def attach(self, item: Any, value: Any, in_use: Array) -> None:
        """Keep something that has `nbytes` under an item or another key, within the same budget."""
        self._detach(item)
        self.attached[item] = value
        self._spare_bytes -= value.nbytes
        self._evict(item, in_use)

    def make_ready(self, item: int, in_use: Array) -> Scene:
        """Give a scene a place from which kernels can drive it."""
        if self.places["mission"][item]:
            return self.scene(item)
        scene = self.kept_scene(item, in_use)
        self.places[item], self.ids[item] = (
            (scene.shared.address, scene.mission.address, 0),
            scene.scenario.id,
        )
        self._placed.add(item)
        return scene

    def item_at(self, chance: float) -> int:
        """The item that a random number from 0 to 1 draws, as it does in `draw_scenes`."""
        return draw_item(len(self.source), self.cumulative_weights, chance)

    def set_weights(self, weights: Any) -> None:
        """Draw scenes in proportion to these, given in the source's order or by id. None is uniform."""
        if weights is None:
            self.cumulative_weights = np.empty(0)
            return
        if isinstance(weights, Mapping):
            by_item = {self.source.find(name): weight for name, weight in weights.items()}
            weights = [by_item.get(item, 0.0) for item in range(len(self.source))]
        values = np.asarray(weights)
        if values.shape != (len(self.source),) or values.dtype.kind not in "biuf":
            raise SettingsError(
                f"Give one number for each of the {len(self.source):,} scenes, "
                "or a dict of numbers by scenario id."
            )
        cumulative = values.cumsum(dtype=np.float64)
        if not (values >= 0).all() or not 0 < cumulative[-1] < np.inf:
            raise SettingsError("Scenario weights must be finite and at least 0, and one must be above 0.")
        self.cumulative_weights = cumulative / cumulative[-1]

    def _evict(self, newest: Any, in_use: Array) -> None:
        # With uniform draws, no order of eviction beats oldest first.
        needed = {newest, *in_use.tolist()} if self._spare_bytes < 0 else ()
        while self._spare_bytes < 0:
            item = next(
                (item for kept in (self._scenes, self.attached) for item in kept if item not in needed), None
            )
            if item is None:
                return
            self._detach(item)
            if item in self._scenes:
                self._spare_bytes += memory_of(self._scenes.pop(item))
            if item in self._placed:
                self._placed.remove(item)
                self.places[item] = 0, 0, 0

    def _detach(self, item: Any) -> None:
        if item in self.attached:
            self._spare_bytes += self.attached.pop(item).nbytes

    def _note_reading(self, item: int, seconds: float) -> None:
        """Say once that packing would help, if most of the env's life has gone into reading files."""
        self._reading_seconds += seconds
        if self._reading_seconds > max(PACK_AFTER, 0.5 * (time.perf_counter() - self._made)):
            self._reading_seconds = -np.inf
            warnings.warn(
                f"This env spends most of its time reading and preparing scenes, such as "
                f"{self.source.locate(item)}. Pack them once with `olcl scenarios pack SCENARIOS --out "
                "scenes.olcl`, and give that file as `scenarios`: it holds them ready to drive.",
                stacklevel=2,
            )


def memory_of(*scenes: Scene) -> int:
    """The bytes of these scenes' arrays. One that several share counts once."""
    holders = (
        holder
        for each in scenes
        for holder in (each.shared, each.mission, each.scenario.tracks, each.scenario.road_map)
    )
    values = (getattr(holder, field.name) for holder in holders for field in dataclasses.fields(holder))
    return sum({id(value): value.nbytes for value in values if isinstance(value, np.ndarray)}.values())
