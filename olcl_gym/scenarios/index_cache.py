"""Indexes that take long to make, kept in the user's cache folder."""

import contextlib
import hashlib
from pathlib import Path

import numpy as np
import platformdirs

from olcl_gym.conventions import Array
from olcl_gym.errors import OlclError
from olcl_gym.files import masked_crc, writing

WORTH_CACHING = 32  # scenes


def index_path(kind: str, key: str) -> Path:
    """Where an index is kept. `key` must change whenever the index would."""
    digest = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
    return platformdirs.user_cache_path("olcl-gym") / kind / digest


def load_index(path: Path) -> Array | None:
    """The saved int64 values, or None if there are none or the file is damaged."""
    try:
        values = np.frombuffer(path.read_bytes(), "<i8")
    except (OSError, ValueError):
        return None
    return values[:-1] if len(values) > 1 and values[-1] == masked_crc(values[:-1].tobytes()) else None


def save_index(path: Path, values: Array) -> None:
    """Save whole numbers with a checksum. If the cache cannot be written, they are made again next time."""
    content = values.astype("<i8").tobytes()
    with contextlib.suppress(OSError, OlclError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with writing(path) as stream:
            stream.write(content + masked_crc(content).to_bytes(8, "little"))
