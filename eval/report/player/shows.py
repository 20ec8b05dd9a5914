"""Sets of labelled drives for a page, each of which a link opens side by side."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from markupsafe import Markup

from olcl_gym.eval.report.player.drive_set import DriveSet, as_json
from olcl_gym.eval.report.player.markup import player_markup
from olcl_gym.sim.drive import Drive


@dataclasses.dataclass(frozen=True)
class View:
    """One drive of a show. The drives of a show need not be of one scene."""

    label: str
    drive: Drive
    caption: str = ""
    marked: Mapping[int, str] = dataclasses.field(default_factory=dict)  # a word to show beside a track


class Shows:
    """Collects shows while they fit into `room` bytes. A page may hold one `markup`."""

    def __init__(self, room: int) -> None:
        self._drives = DriveSet()
        self._shows: dict[str, Any] = {}
        self._room = room - len(self.markup().encode())

    def add(self, name: str, title: str, views: Sequence[View]) -> str | None:
        """The `href` of a link that plays the views, or None if they do not fit. `name` must be unique."""
        keyed = {f"{len(self._shows)}-{number}": view for number, view in enumerate(views)}
        labels = [{"key": key, "label": view.label, "caption": view.caption} for key, view in keyed.items()]
        show = {name: {"title": title, "views": labels}}
        parts = {key: self._drives.encode(view.drive, view.marked) for key, view in keyed.items()}
        room = self._room - len(as_json(show))
        if not self._drives.add(parts, room):
            return None
        self._shows, self._room = self._shows | show, room
        return f"#watch?{urlencode({'show': name})}"

    def markup(self) -> Markup:
        """The player and the shows, for anywhere in the page's body."""
        return player_markup(["shows.js"], {"shows": list(self._shows.items())}, self._drives)
