"""Indexes that take long to make, kept in the user's cache folder."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import platformdirs

from olcl_gym.conventions import Array
from olcl_gym.errors import OlclError
from olcl_gym.files import masked_crc, writing
from olcl_gym.scenarios.locations import File

WORTH_CACHING = 32  # scenes
_WORTH_CACHING_BYTES = 2 * 2**20  # in a file
_CHECKSUM_BYTES = 8


def index_path(kind: str, key: str) -> Path:
    """Where an index is kept. `key` must change whenever the index would."""
    digest = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
    return platformdirs.user_cache_path("olcl-gym") / kind / digest


def load_index(path: Path) -> Array | None:
    """The saved int64 values, or None if there are none or the file is damaged."""
    content = _load(path)
    return np.frombuffer(content, "<i8") if content else None


def save_index(path: Path, values: Array) -> None:
    """Save whole numbers with a checksum. If the cache cannot be written, they are made again next time."""
    _save(path, values.astype("<i8").tobytes())


def remembered(kind: str, file: File, version: object, make: Callable[[], bytes]) -> bytes:
    """What `make` works out from a file. For a large file it is kept until that, or `version`, changes."""
    if file.size() < _WORTH_CACHING_BYTES:
        return make()
    path = index_path(kind, f"{version} {file.stamp()}")
    if (content := _load(path)) is None:
        _save(path, content := make())
    return content


def _load(path: Path) -> bytes | None:
    try:
        saved = path.read_bytes()
    except OSError:
        return None
    content = saved[:-_CHECKSUM_BYTES]
    return content if saved[-_CHECKSUM_BYTES:] == _checksum(content) else None


def _save(path: Path, content: bytes) -> None:
    with contextlib.suppress(OSError, OlclError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with writing(path) as stream:
            stream.write(content + _checksum(content))


def _checksum(content: bytes) -> bytes:
    return masked_crc(content).to_bytes(_CHECKSUM_BYTES, "little")
