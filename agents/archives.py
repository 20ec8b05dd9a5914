"""Check a model's file before it is loaded. SB3 and torch both save zip archives."""

import zipfile
import zlib
from pathlib import Path

from olcl_gym.errors import SettingsError


def checked_entries(file: Path) -> list[str]:
    """The names in a model's archive. Raises `SettingsError` unless the archive is whole."""
    with file.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                # SB3's archive holds torch's, so a cut one can pass for one of those with a prefix before it.
                has_prefix = all(entry.header_offset for entry in archive.infolist())
                if not has_prefix and archive.testzip() is None:
                    return archive.namelist()
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
            pass
    raise SettingsError(
        f"{file} is damaged, or is no model. If it was cut short, copy or save it again. Otherwise give a "
        "file that SB3, torch.jit or `olcl train` saved."
    )
