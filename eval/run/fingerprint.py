"""Hashes of the files that define a user's policy, so that a run is resumed only by the code that began it."""

import ast
import contextlib
import functools
import hashlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from olcl_gym.agents.adapters import IMPORT_PATH, import_object

# By module name, its "file" and the "hash" of its code.
Modules = dict[str, dict[str, str]]

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_PYTHON_FOLDERS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib", "scripts"))
_FOLDER_ARGUMENTS = ("resume", "overwrite")  # a script is edited to set these, and that changes no policy


def fingerprint(spec: Any, policy: Any = None) -> str:
    """A hash of a policy's name and of its model files. It is the same in every process.

    Args:
        spec: The policy, or any function, as the user gave it.
        policy: What was made of it. Its `files`, if it has any, are those that it was loaded from.
    """
    digest, files = hashlib.sha256(), list(getattr(policy, "files", ()))
    name = os.fspath(spec) if isinstance(spec, str | os.PathLike) else _import_path(spec)
    digest.update(os.fsencode(name))
    if isinstance(spec, str) and IMPORT_PATH.fullmatch(name):  # this module counts even if it is installed
        digest.update(_code_hash(_file_of(import_object(name.rpartition(":")[0]))).encode())
    for file in filter(os.path.isfile, files or [name]):
        with open(file, "rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:32]


def is_ours(function: Any) -> bool:
    """Whether this is one of olcl-gym's own functions, and not one that it made around a user's."""
    is_plain = inspect.isfunction(function) and not function.__closure__
    return is_plain and str(function.__module__).startswith("olcl_gym.")


def is_in_files(spec: Any) -> bool:
    """Whether files define this: it is a name, or a function or class at the top level of a module's file."""
    if isinstance(spec, str | os.PathLike):
        return True
    module = sys.modules.get(getattr(spec, "__module__", None) or "")
    return bool(_file_of(module)) and getattr(module, getattr(spec, "__qualname__", ""), None) is spec


def user_modules() -> Modules:
    """The imported modules that are not Python's, an installed package's or ours.

    Modules that their `import` statements name count too, since a policy may run those only while it drives.
    """
    waiting = [(name, _file_of(module)) for name, module in list(sys.modules.items())]
    found: Modules = {}
    while waiting:
        name, file = waiting.pop()
        if name not in found and _is_users(name, file) and (digest := _code_hash(file)):
            found[name] = {"file": os.path.abspath(file), "hash": digest}
            waiting += _not_yet_imported(name, file)
    return dict(sorted(found.items()))


def changed_modules(before: Mapping[str, Mapping[str, str]]) -> list[str]:
    """The files of those `user_modules` whose code is no longer the same."""
    now = user_modules() if before else {}
    files = {name: now.get(name, module)["file"] for name, module in before.items()}
    return sorted({file for name, file in files.items() if _code_hash(file) != before[name]["hash"]})


def _import_path(spec: Any) -> str:
    named = spec if hasattr(spec, "__qualname__") else type(spec)
    return f"{getattr(named, '__module__', '')}:{named.__qualname__}"


def _file_of(module: Any) -> str:
    # Not `getattr`, on which a lazy module would load itself.
    file = object.__getattribute__(module, "__dict__").get("__file__") if inspect.ismodule(module) else None
    return file if isinstance(file, str) else ""


@functools.cache
def _is_users(name: str, file: str) -> bool:
    is_installed = file.startswith(_PYTHON_FOLDERS) or not _LIBRARY_FOLDERS.isdisjoint(file.split(os.sep))
    return bool(file) and not is_installed and name.partition(".")[0] != "olcl_gym"


def _not_yet_imported(name: str, file: str) -> Iterator[tuple[str, str]]:
    """The name and file of each module that this one's `import` statements would still load."""
    package = name if Path(file).stem == "__init__" else name.rpartition(".")[0]
    for imported in _parsed(Path(file).read_bytes())[1]:
        with contextlib.suppress(ImportError):  # a relative import outside a package
            names, path = resolve_name(imported, package).split("."), sys.path
            for count in range(1, len(names) + 1):
                if (module := ".".join(names[:count])) in sys.modules:
                    path = getattr(sys.modules[module], "__path__", [])
                elif spec := PathFinder.find_spec(names[count - 1], list(path)):
                    yield module, spec.origin or ""
                    path = [os.path.join(folder, names[count - 1]) for folder in path]
                else:
                    break


def _code_hash(file: str) -> str:
    """Empty if the file cannot be read."""
    try:
        return _parsed(Path(file).read_bytes())[0]
    except OSError:
        return ""


@functools.lru_cache(maxsize=4096)
def _parsed(source: bytes) -> tuple[str, list[str]]:
    """A hash of the code, without its comments and layout, and the names that it imports."""
    imports: list[str] = []
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):  # a compiled module is hashed as it is
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Call):
                node.keywords = [each for each in node.keywords if each.arg not in _FOLDER_ARGUMENTS]
            elif isinstance(node, ast.Import):
                imports += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                parent = "." * node.level + (f"{node.module}." if node.module else "")
                imports += [parent + alias.name for alias in node.names]
        source = ast.unparse(tree).encode(errors="backslashreplace")
    return hashlib.sha256(source).hexdigest()[:32], imports
