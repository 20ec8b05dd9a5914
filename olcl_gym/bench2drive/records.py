"""Route records, as the evaluators of Bench2Drive and the CARLA Leaderboard write them."""

import json
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from olcl_gym.bench2drive import penalties
from olcl_gym.bench2drive.files import Bench2DriveFileError, read_bytes

# Statuses that say nothing about driving: the route never began or was cut short by a crash.
INTERRUPTED = {
    "Started",
    "Failed",
    "Failed - Agent crashed",
    "Failed - Agent couldn't be set up",
    "Failed - Agent's sensors were invalid",
    "Failed - Simulation crashed",
}
MAX_SPEED_PERCENT = 1000  # Efficiency discards faster checkpoints: the traffic was standing.

_ROUTE_ID = re.compile(r"(?:RouteScenario_)?(.+?)(?:_rep(\d{1,9}))?")
_STATUS = re.compile(r"Perfect|Completed|Started|Failed.*", re.DOTALL)
_PERCENT = re.compile(r"(?<![\d.])\d+(?:\.\d*)?(?:e[+-]\d\d)?(?=%)")


class NotResultsError(Bench2DriveFileError):
    """A file that is not an evaluator's result file at all, as opposed to a damaged one."""


@dataclass(frozen=True)
class RouteRecord:
    """One drive of one route. Records are equal if they describe the same drive, whatever their source."""

    route_id: str  # As in the route file: "1711".
    repetition: int
    status: str
    completion: float = 0.0  # percent of the route
    penalty: float = 1.0  # 0…1, as recorded
    score: float = 0.0  # 0…100, as recorded
    infractions: dict[str, list[str]] = field(default_factory=dict)  # messages by infraction name
    outside_lanes_percent: float = 0.0
    speed_percents: tuple[float, ...] = ()  # at each checkpoint, in percent of the traffic's speed
    town: str = ""
    save_name: str = ""  # The folder in which the agent saved this drive.
    source: str = field(default="", compare=False)

    @property
    def counts(self) -> dict[str, int]:
        """Events by infraction name."""
        return {name: len(messages) for name, messages in self.infractions.items()}

    @property
    def success(self) -> bool:
        """Whether the drive counts towards Success Rate."""
        return penalties.is_success(self.status in ("Completed", "Perfect"), self.counts)

    @property
    def interrupted(self) -> bool:
        """Whether the drive never began or was cut short by a crash."""
        return self.status in INTERRUPTED

    @property
    def efficiency(self) -> float:
        """Mean speed in percent of the traffic's; NaN without a usable checkpoint."""
        usable = [percent for percent in self.speed_percents if percent <= MAX_SPEED_PERCENT]
        return sum(usable) / len(usable) if usable else math.nan

    def penalty_under(self, protocol: str) -> float:
        """The penalty rebuilt from the infraction lists, by one of `penalties.PROTOCOLS`."""
        return penalties.penalty(
            self.counts,
            protocol,
            outside_lanes_percent=self.outside_lanes_percent,
            speed_percents=self.speed_percents,
        )


def read_records(path: str | Path) -> list[RouteRecord]:
    """The records of a result file: a checkpoint, a shard or a merged file."""
    path = Path(path).expanduser()
    content = read_bytes(path)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        unrelated = isinstance(error, json.JSONDecodeError) and not _may_be_results(error.doc)
        raise (NotResultsError if unrelated else Bench2DriveFileError)(
            f"{path} is not valid JSON ({error}). If it was cut short or is still being written, "
            "copy it again or leave it out."
        ) from error
    if not isinstance(document, dict) or "_checkpoint" not in document:
        raise NotResultsError(f"{path} has no '_checkpoint'. Give a result file that the evaluator wrote.")
    checkpoint = document["_checkpoint"]
    entries = checkpoint.get("records") if isinstance(checkpoint, dict) else None
    if not isinstance(entries, list):
        raise Bench2DriveFileError(f"{path} has no list at '_checkpoint.records'. Restore the file.")
    return [parse_record(entry, str(path)) for entry in entries]


def _may_be_results(text: str) -> bool:
    """Whether broken JSON could be a result file, even one cut short before its first key."""
    return "_checkpoint" in text or '{"_checkpoint'.startswith("".join(text.split()))


def parse_record(entry: Any, source: str = "") -> RouteRecord:
    """One entry of `_checkpoint.records`, checked. `source` names its origin in messages."""
    name = entry.get("route_id") if isinstance(entry, dict) else None
    match = _ROUTE_ID.fullmatch(name) if isinstance(name, str) else None
    if not match:
        raise Bench2DriveFileError(f"{source} has a record without a 'route_id'. Correct or remove it.")
    try:
        status = entry.get("status")
        if not isinstance(status, str) or not _STATUS.fullmatch(status):
            raise ValueError(f"'status' is {status!r}, not Perfect, Completed, Started or Failed")
        infractions = _infractions(entry)
        return RouteRecord(
            route_id=match[1],
            repetition=int(match[2] or 0),
            status=status,
            completion=_score(entry, "score_route", 100),
            penalty=_score(entry, "score_penalty", 1),
            score=_score(entry, "score_composed", 100),
            infractions=infractions,
            outside_lanes_percent=sum(map(_percent, infractions.get(penalties.OUTSIDE_LANES, ()))),
            speed_percents=tuple(map(_percent, infractions.get(penalties.MIN_SPEED, ()))),
            town=str(entry.get("town_name") or ""),
            save_name=str(entry.get("save_name") or ""),
            source=source,
        )
    except ValueError as error:
        raise Bench2DriveFileError(f"{source}, record {name!r}: {error}. Correct or remove it.") from error


def _infractions(entry: dict) -> dict[str, list[str]]:
    lists = entry.get("infractions")
    if not isinstance(lists, dict) or not all(isinstance(messages, list) for messages in lists.values()):
        raise ValueError("'infractions' must hold a list of messages for each kind")
    return {name: [str(message) for message in messages] for name, messages in lists.items() if messages}


def _score(entry: dict, key: str, highest: int) -> float:
    scores = entry.get("scores")
    value = scores.get(key) if isinstance(scores, dict) else None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= highest:
        raise ValueError(f"'scores.{key}' is {value!r}, not a number from 0 to {highest}")
    return float(value)


def _percent(message: str) -> float:
    match = _PERCENT.search(message)
    if not match:
        raise ValueError(f"the message {message[:100]!r} holds no percentage")
    return float(match[0])
