"""Hashes of users' Python modules, so that a run is resumed only by the code that began it."""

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

# By module name, its "file" and the "hash" of its code.
Modules = dict[str, dict[str, str]]

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_PYTHON_FOLDERS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib", "scripts"))
# Arguments of our functions that may differ when a run is resumed, and for which a script must be edited.
_MAY_DIFFER = {
    "evaluate": ("resume", "overwrite", "workers", "ray", "timeout", "gpus_per_worker"),
    "train": ("resume", "overwrite", "device", "threads"),
    "Training": ("steps",),
}


def user_modules() -> Modules:
    """The imported modules that are not Python's, an installed package's or ours.

    Modules that their `import` statements name count too, since a policy may run those only while it drives.
    """
    waiting = [(name, file_of(module)) for name, module in list(sys.modules.items())]
    found: Modules = {}
    while waiting:
        name, file = waiting.pop()
        if name not in found and _is_users(name, file) and (digest := code_hash(file)):
            found[name] = {"file": os.path.abspath(file), "hash": digest}
            waiting += _not_yet_imported(name, file)
    return dict(sorted(found.items()))


def changed_modules(before: Mapping[str, Mapping[str, str]]) -> list[str]:
    """The files of those `user_modules` whose code is no longer the same."""
    now = user_modules() if before else {}
    files = {name: now.get(name, module)["file"] for name, module in before.items()}
    return sorted({file for name, file in files.items() if code_hash(file) != before[name]["hash"]})


def file_of(module: Any) -> str:
    """A module's file, or "" if it has none."""
    # `getattr` would make a lazily loaded module load itself.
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


def code_hash(file: str) -> str:
    """A hash of a module's file, or "" if it cannot be read."""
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
                ignored = _MAY_DIFFER.get(getattr(node.func, "attr", getattr(node.func, "id", "")), ())
                node.keywords = [each for each in node.keywords if each.arg not in ignored]
            elif isinstance(node, ast.Import):
                imports += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                parent = "." * node.level + (f"{node.module}." if node.module else "")
                imports += [parent + alias.name for alias in node.names]
        source = ast.unparse(tree).encode(errors="backslashreplace")
    return hashlib.sha256(source).hexdigest()[:32], imports
