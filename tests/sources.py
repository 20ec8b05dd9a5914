"""The package's source, parsed, for tests of how its files import one another."""

import ast
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each folder of the clone, and the package that it installs as.
FOLDERS = {"olcl_gym": "olcl_gym"} | {name: f"olcl_gym.{name}" for name in ("wrappers", "agents", "eval")}

_FILES = {
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]): path
    for folder, package in FOLDERS.items()
    for path in sorted((ROOT / folder).rglob("*.py"))
}
SOURCES = {name.removesuffix(".__init__"): ast.parse(path.read_bytes()) for name, path in _FILES.items()}


def imported_by(module, nodes):
    """Our modules that the import statements among these nodes of a module name."""
    package = module if f"{module}.__init__" in _FILES else module.rpartition(".")[0]
    found = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            members = [f"{origin}.{alias.name}" for alias in node.names]
            found |= {member if member in SOURCES else origin for member in members}
    return (found & SOURCES.keys()) - {module}
