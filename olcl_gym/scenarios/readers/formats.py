"""Tell a file's format from its first bytes, and turn any failure to read it into a named error."""

import codecs
import contextlib
import contextvars
import re
import struct
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any, Generic, TypeVar

import numpy as np

from olcl_gym.errors import ScenarioError
from olcl_gym.files import masked_crc

# Raise this whenever the same file gives a different Scenario. Packed stores and runs record it.
READER_VERSION = 2
# The version that readers behave as. An old run folder sets this to replay on the scenes that it saw.
READING_AS = contextvars.ContextVar("reader version", default=READER_VERSION)
HEAD_BYTES = 256  # enough to tell any format
STORE_MAGIC = b"OLCLPACK"
RECORD_HEADER = struct.Struct("<QI")  # of a TFRecord: the payload's length, and that length's checksum

Format = Enum("Format", "TFRECORD STORE PICKLE NAVSIM JSON SQLITE OTHER")
_ANY_FORMAT = "a TFRecord, a ScenarioNet pickle, GPUDrive JSON, a nuPlan log or a packed store"
# A pickled list whose first item is a dict with the key "token", as the frames of a NAVSIM log are.
_FRAMES = re.compile(rb"\x80[\x02-\x05](\x95.{8})?\].{1,3}\}.*token", re.DOTALL)
_HINTS: dict[bytes | tuple[bytes, ...], str] = {
    b"version https://git-lfs": "this is a Git LFS pointer and not the data; run `git lfs pull`",
    b"\x1f\x8b": "the file is compressed with gzip; unpack it first",
    b"PK\x03\x04": "this is a zip archive; unpack it first",
    (b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18", b"7z\xbc\xaf", b"Rar!"): (
        "this is a compressed file or an archive; unpack it first"
    ),
    (b"PAR1", b"ARROW1"): (
        "this is a Parquet or Feather table; an Argoverse 2 scene's files must keep their names, such as "
        "scenario_ID.parquet or annotations.feather"
    ),
    b"<": "this is HTML or XML, perhaps an error page that was saved in place of a download",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "this is UTF-16 text; save it as UTF-8",
}


Code = TypeVar("Code")


class Names(Generic[Code]):
    """What a format's names for things stand for. Letter case and surrounding spaces do not matter."""

    def __init__(self, codes: Mapping[Any, Code]) -> None:
        self._exact = codes
        self._folded = {name.lower(): code for name, code in codes.items() if isinstance(name, str)}

    def get(self, name: Any, default: Code) -> Code:
        """The code of a name, or `default` if it is unknown."""
        if name in self._exact:
            return self._exact[name]
        if isinstance(name, str) and READING_AS.get() > 1:
            return self._folded.get(name.strip().lower(), default)
        return default


def record_length(header: bytes) -> int | None:
    """The payload length in a TFRecord header, or None if this is no such header."""
    if len(header) < RECORD_HEADER.size:
        return None
    length, crc = RECORD_HEADER.unpack_from(header)
    return length if crc == masked_crc(header[:8]) else None


def format_of(head: bytes) -> Format:
    """The format of the file that starts with these bytes."""
    if record_length(head) is not None:
        return Format.TFRECORD
    if head.startswith(STORE_MAGIC):
        return Format.STORE
    if head.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        return Format.NAVSIM if _FRAMES.match(head) else Format.PICKLE
    if head.startswith(b"SQLite format 3\0"):
        return Format.SQLITE
    return Format.JSON if head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{") else Format.OTHER


def unknown_format(head: bytes, expected: str = _ANY_FORMAT) -> ScenarioError:
    """Why a file that starts with these bytes cannot be read."""
    hints = (
        [hint for start, hint in _HINTS.items() if head.startswith(start)] if head else ["the file is empty"]
    )
    return ScenarioError([*hints, f"its start is not that of {expected}"][0])


@contextlib.contextmanager
def reading(place: str) -> Iterator[None]:
    """Name `place` in every error. A field that is missing or of the wrong type is a fault of the file."""
    try:
        with np.errstate(all="ignore"):
            yield
    except ScenarioError as error:
        raise ScenarioError(f"{place}: {error}") from error
    except OSError as error:
        raise ScenarioError(f"{place}: cannot be read: {error.strerror or error}") from error
    except MemoryError as error:
        raise ScenarioError(f"{place}: there is not enough memory to read it") from error
    except KeyError as error:
        raise ScenarioError(f"{place}: the field {error} is missing") from error
    except (ValueError, TypeError, IndexError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ScenarioError(f"{place}: a field has the wrong type or shape ({error!s:.200})") from error
