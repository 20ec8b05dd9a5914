"""Read a file of scenario ids, as people type or export one."""

import csv
import io
import os
import re
from pathlib import Path

import orjson

from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios.readers.formats import reading
from olcl_gym.scenarios.source import Cut

_ID_COLUMNS = ("scenario_id", "scene_id", "id", "scenario_ids", "ids", "token", "tokens", "scenario_tokens")
_SEPARATORS = ",;\t|"
# A quoted id, a comment, or an id that ends at a space, a separator or a bracket.
_WORD = re.compile(r""""([^"]*)"|'([^']*)'|“([^”]*)”|(?:#|//|```).*|([^\s,;|\[\]]+)""")
_BULLETS = ("-", "*", "•", "---")
_YAML_KEY = re.compile(r"^(\w+) *:", re.MULTILINE)
# The key of a filter's tokens, and the keys by which such a filter is known.
_FILTERS = (
    ("tokens", {"num_history_frames", "has_route"}, Cut.NAVSIM),
    ("scenario_tokens", {"_target_", "scenario_types", "timestamp_threshold_s"}, Cut.NUPLAN),
)


def read_id_list(path: str | os.PathLike) -> tuple[list[str], Cut | None]:
    """The ids in a UTF-8 text file, as text, and whose benchmark it is if it is nuPlan's or NAVSIM's filter.

    They may be separated by lines, spaces, commas or semicolons, with quotes, bullets and # comments, which
    covers JSON and YAML lists. A CSV table needs a column named `scenario_id` or `id`, and JSON lines a key.
    """
    with reading(os.fspath(path)):
        try:
            text = Path(path).expanduser().read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise ScenarioError("this is not UTF-8 text; save the ids as a UTF-8 text or CSV file") from None
        if benchmark := _from_filter(text):
            return benchmark
        if text.lstrip().startswith("{"):
            ids = _from_json_lines(text)
        elif (column := _from_table(text)) is not None:
            ids = column
        else:
            ids = _from_words(text)
        if not ids:
            raise ScenarioError("there are no ids in this file; write one on each line")
        return ids, None


def _from_filter(text: str) -> tuple[list[str], Cut] | None:
    """The tokens in a scenario filter. They are taken as words, since YAML would read some as numbers."""
    _, *sections = _YAML_KEY.split(text)
    settings = dict(zip(sections[::2], sections[1::2], strict=True))
    for key, companions, cut in _FILTERS:
        if settings.keys() & companions:
            tokens = [word for word in _from_words(settings.get(key, "")) if word not in ("null", "~")]
            if not tokens:
                raise ScenarioError(
                    f"this filter lists no {key}, so its scenes depend on how the devkit samples. "
                    "List the tokens that the devkit chooses, or choose scenario types with --tag"
                )
            return tokens, cut
    return None


def _column(names: list[str]) -> int | None:
    """Which of these column names is that of the ids."""
    plain = [re.sub(r"[\s-]+", "_", name.strip().lower().rstrip(":")) for name in names]
    return next((plain.index(name) for name in _ID_COLUMNS if name in plain), None)


def _from_json_lines(text: str) -> list[str]:
    try:
        rows = [orjson.loads(line) for line in text.splitlines() if line.strip()]
        ids = [row["scenario_id"] if "scenario_id" in row else row["id"] for row in rows]
    except (orjson.JSONDecodeError, KeyError):
        raise ScenarioError('JSON must be a list of ids, or one object with an "id" on each line') from None
    return list(map(str, ids))


def _from_table(text: str) -> list[str] | None:
    """The column under a header that names ids, if there is one. Titles above the header are passed over."""
    for separator in _SEPARATORS:
        try:
            rows = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
        except csv.Error:  # a line too long to be a table's
            continue
        for number, header in enumerate(rows):
            if len(header) > 1 and (column := _column(header)) is not None:
                below = [
                    row for row in rows[number + 1 :] if len(row) > column and not row[0].startswith("#")
                ]
                return [name for row in below if row != header and (name := row[column].strip())]
    return None


def _from_words(text: str) -> list[str]:
    lines = text.splitlines()
    headers = [number for number, line in enumerate(lines) if _column([line.strip().strip('"')]) is not None]
    start = headers[0] + 1 if headers else 0
    kept = (line for number, line in enumerate(lines[start:], start) if number not in headers)
    words = ("".join(groups).strip() for line in kept for groups in _WORD.findall(line))
    return [word for word in words if word and word not in _BULLETS]
