"""Drives that travel together, in a page or in one answer of the server."""

import base64
import hashlib
import json
import weakref
from collections.abc import Mapping
from typing import Any

from olcl_gym.eval.report.player import payload
from olcl_gym.scenarios import Scenario
from olcl_gym.sim.drive import Drive

Parts = tuple[str, str, str]  # a drive's map, traffic and the rest, in base64

_AROUND_A_PART = 48  # bytes of JSON for its name


class DriveSet:
    """Drives by key. A part that several of them have is kept once."""

    def __init__(self) -> None:
        self.size = 0  # bytes, at most, that the entries add to `contents` as JSON
        self._entries: dict[str, dict[str, Any]] = {}
        self._parts: dict[str, str] = {}
        self._maps = weakref.WeakKeyDictionary[Scenario, str]()
        self._logs = weakref.WeakKeyDictionary[Scenario, str]()

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def contents(self) -> dict[str, Any]:
        """What `DriveStore` in data.js reads."""
        return {"entries": self._entries, "parts": self._parts}

    def encode(self, drive: Drive, marked: Mapping[int, str] | None = None, note: str = "") -> Parts:
        """A drive's parts, with labels for the `marked` tracks, and a note to show beside it."""
        scenario, is_log = drive.scenario, drive.states is drive.scene.states and not drive.live
        if scenario not in self._maps:
            self._maps[scenario] = as_text(payload.map_part(drive.scene))
        traffic = (is_log and self._logs.get(scenario)) or as_text(payload.traffic_part(drive))
        if is_log:
            self._logs[scenario] = traffic
        return self._maps[scenario], traffic, as_text(payload.drive_part(drive, marked or {}, note))

    def add(self, drives: Mapping[str, Parts | dict[str, Any]], room: float = float("inf")) -> bool:
        """Keep all of these, or none if the set would outgrow `room` bytes. Returns whether it kept them.

        In place of its parts, a drive may have {"problem": why it cannot be shown}.
        """
        entries: dict[str, dict[str, Any]] = {}
        parts: dict[str, str] = {}
        for key, drive in drives.items():
            if isinstance(drive, dict):
                entries[key] = drive
            else:
                names = [hashlib.sha256(part.encode()).hexdigest()[:32] for part in drive]
                entries[key] = {"parts": names}
                parts |= {n: part for n, part in zip(names, drive, strict=True) if n not in self._parts}
        size = self.size + len(as_json(entries)) + sum(len(part) + _AROUND_A_PART for part in parts.values())
        if size > room:
            return False
        self.size = size
        self._entries |= entries
        self._parts |= parts
        return True


def as_text(part: bytes) -> str:
    """A part in base64."""
    return base64.b64encode(part).decode()


def as_json(value: Any) -> str:
    """ASCII JSON that is safe inside a script element."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
