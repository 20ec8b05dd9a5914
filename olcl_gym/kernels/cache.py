"""Compiled kernels on disk, keyed on all the source that can have gone into them.

Numba's own cache misses a change to a callee in another file, and fails where it cannot write or finds a
damaged file. Here a kernel that cannot be loaded is compiled, and one that cannot be saved is used anyway.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import pickle
import re
import shutil
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching, compiler, serialize

from olcl_gym.errors import OlclError
from olcl_gym.files import writing

UNUSED_DAYS = 30  # after which the kernels of one state of the source are removed

_CONFIG: Any = numba.config  # its settings are created at run time
_ROOT = Path(_CONFIG.CACHE_DIR or platformdirs.user_cache_path()) / "olcl-gym" / "kernels"
_IMPORT = re.compile(rb"^from ([\w.]+) import (\([^)]*\)|.*)|^import ([\w.]+)", re.MULTILINE)


class KernelCache(caching.NullCache):
    """One function's compiled forms. Each is a file of its own, so processes can share the folder."""

    def __init__(self, function: Callable) -> None:
        self._folder = _ROOT / source_key(function.__module__)
        self._name = f"{function.__module__}.{function.__name__}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """The compiled form for these argument types, or None."""
        target_context.refresh()
        try:
            content = self._file(sig, target_context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, data = content[:4], content[4:]
        if checksum != _checksum(data):
            return None
        _mark_used(self._folder)
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(data))

    def save_overload(self, sig: Any, data: Any) -> None:
        """Keep a compiled form, unless it holds addresses of this process."""
        if data.library.has_dynamic_globals:
            return
        content = serialize.dumps(data._reduce())
        with contextlib.suppress(OSError, OlclError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with writing(self._file(sig, data.codegen)) as file:
                file.write(_checksum(content) + content)
            _prune()

    def _file(self, signature: Any, codegen: Any) -> Path:
        # A Numba type's name holds its whole layout, apart from a bundle's, which the source decides.
        compiled_for = signature, codegen.magic_tuple(), sys.version, numba.__version__, _CONFIG.BOUNDSCHECK
        return self._folder / f"{self._name}-{_digest(repr(compiled_for).encode())}"


@functools.cache
def source_key(module: str) -> str:
    """A hash of a module's source, and of every module of its package that it imports, at any depth."""
    modules = [module]
    for name in modules:
        modules += _imports(name) - set(modules)
    return _digest(b"".join(_source(name) for name in sorted(modules)))


@functools.cache
def _imports(module: str) -> set[str]:
    """The modules of the same package that this one imports at its top level."""
    found = set()
    for origin, names, whole in _IMPORT.findall(_source(module)):
        if (imported := (origin or whole).decode()).partition(".")[0] == module.partition(".")[0]:
            # `from package import name` takes a module, or else something from the package's own source.
            members = [f"{imported}.{name}" for name in re.findall(r"\w+", names.decode())]
            found |= {member if member in sys.modules else imported for member in members} or {imported}
    return found


@functools.cache
def _source(module: str) -> bytes:
    spec = importlib.util.find_spec(module)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).read_bytes()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _checksum(content: bytes) -> bytes:
    return (zlib.crc32(content) ^ 1).to_bytes(4)  # not 0 for a file of zeros


@functools.cache
def _mark_used(folder: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(folder)


@functools.cache
def _prune() -> None:
    for folder in _ROOT.iterdir():
        if folder.stat().st_mtime < time.time() - UNUSED_DAYS * 86_400:
            shutil.rmtree(folder, ignore_errors=True)
