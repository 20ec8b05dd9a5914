"""The player as a piece of a page: its styles, its dialog, its data and its script."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from olcl_gym.conventions import DT, HISTORY
from olcl_gym.eval.report.player.drive_set import DriveSet, as_json
from olcl_gym.metrics.safety import LONGEST_TTC, NEAR_MISS
from olcl_gym.render import picture, surface, theme
from olcl_gym.render.shapes import PARTS

_FILES = ("player.css", "player.html", "data.js", "map.js", "picture.js", "timeline.js", "player.js")


def player_markup(files: Sequence[str], data: dict[str, Any], drives: DriveSet) -> Markup:
    """The player, with further files of this folder, whose scripts open it and read `data` as `DATA`."""
    texts = {name: Path(__file__).with_name(name).read_text("utf-8") for name in (*_FILES, *files)}
    styles, html, script = (
        "".join(text for name, text in texts.items() if name.endswith(kind))
        for kind in (".css", ".html", ".js")
    )
    colours = {name.lower(): value for name, value in vars(theme).items() if name.isupper()}
    variables = "".join(f"--{name}:rgb({r:g} {g:g} {b:g});" for name, (r, g, b) in colours.items())
    data = data | {"style": _style(colours)}
    return Markup(
        f"<style>.player{{{variables}}}\n{styles}</style>\n{html}"
        f'<script type="application/json" id="player-data">{as_json(data)}</script>\n'
        f'<script type="application/json" id="player-drives">{as_json(drives.contents)}</script>\n'
        f'<script type="module">{script}</script>\n'
    )


def _style(colours: dict[str, theme.Colour]) -> dict[str, Any]:
    """The constants of the product's pictures and metrics that the player draws by."""
    return {
        "colours": colours,
        "userColours": picture.USER_COLOURS.tolist(),
        "lightColours": picture.LIGHT_COLOURS.tolist(),
        "parts": PARTS.astype(float).round(3).tolist(),
        "surface": {"reach": surface.REACH, "fade": surface.FADE, "verge": surface.VERGE},
        "spans": [picture.NARROWEST, picture.WIDEST],
        "lookAhead": picture.LOOK_AHEAD,
        "trail": picture.TRAIL,
        "flash": picture.FLASH,
        "dt": DT,
        "history": HISTORY,
        "longestTtc": LONGEST_TTC,
        "nearMiss": NEAR_MISS,
    }
