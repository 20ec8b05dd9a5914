"""The files of an attack folder, and the columns of its table."""

import numpy as np
import pyarrow as pa

from olcl_gym.eval.results import traces
from olcl_gym.eval.results.folder import PARTS
from olcl_gym.files import FolderFormat

INFO, TABLE, CSV, SCENES, REPORT = (
    "attack.json",
    "attacks.parquet",
    "attacks.csv",
    "scenes.olcl",
    "report.html",
)
_OUTPUTS = (r"attacks\.(parquet|csv)|scenes\.olcl|report\.html", rf"{PARTS}/\d{{6,}}\.arrow\.zst|index\.json")

ATTACK_FOLDER = FolderFormat("attack", 1, INFO, lambda info: _OUTPUTS)

_TEXT, _FLAG, _NUMBER = pa.string(), pa.bool_(), pa.float64()
# One row for each scene. docs/attack.md describes the columns.
SCHEMA = pa.schema(
    {
        "scenario_id": _TEXT,
        "found": _FLAG,
        "variant_id": _TEXT,
        "witness": _TEXT,
        "safe": _FLAG,
        "collided": _FLAG,
        "at_fault": _FLAG,
        "weakness": _TEXT,
        "road_user": _TEXT,
        **dict.fromkeys(
            ("moved", "moved_before_shrinking", "crash_time", "ego_speed", "closing_speed"), _NUMBER
        ),
        **dict.fromkeys(("speed_change", "speed_from", "speed_for"), _NUMBER),
        **dict.fromkeys(("swerve", "swerve_from", "swerve_for"), _NUMBER),
        **dict.fromkeys(("start_left", "start_turn", "start_speed", "witness_progress"), _NUMBER),
        "tried": pa.int64(),
        **dict.fromkeys(("status", "error", "policy", "mode"), _TEXT),
        "seed": pa.int64(),
        **dict.fromkeys(("parent", "tags"), _TEXT),
    }
)


def pack_find(**pieces: bytes) -> bytes:
    """A row's `trace`: the encoded variant, and the traces of its three drives."""
    return traces.pack({}, {name: np.frombuffer(piece, "u1") for name, piece in pieces.items()})


def unpack_find(trace: bytes) -> dict[str, bytes]:
    """What `pack_find` was given."""
    return {name: piece.tobytes() for name, piece in traces.unpack(trace)[1].items()}
