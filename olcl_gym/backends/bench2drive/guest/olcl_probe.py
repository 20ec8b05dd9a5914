"""Report on this interpreter for `olcl doctor`: its version, CARLA's, and the modules that fail to import."""

from __future__ import annotations

import importlib
import importlib.metadata
import sys

import olcl_wire


def import_error(module: str) -> str | None:
    try:
        importlib.import_module(module)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def carla_version() -> str | None:
    try:
        return importlib.metadata.version("carla")
    except importlib.metadata.PackageNotFoundError:
        return None


if __name__ == "__main__":
    doctor = olcl_wire.Wire.inherited()
    errors = {module: import_error(module) for module in doctor.receive()["modules"]}
    doctor.send({"python": sys.version_info[:2], "carla": carla_version(), "errors": errors})
