"""What identifies a run's policies, traffic and metrics: their names, and the files that they come from."""

import hashlib
import inspect
import os
import sys
from typing import Any

from olcl_gym.agents.adapters import IMPORT_PATH, import_object
from olcl_gym.agents.user_code import code_hash, file_of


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
        digest.update(code_hash(file_of(import_object(name.rpartition(":")[0]))).encode())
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
    return bool(file_of(module)) and getattr(module, getattr(spec, "__qualname__", ""), None) is spec


def _import_path(spec: Any) -> str:
    named = spec if hasattr(spec, "__qualname__") else type(spec)
    return f"{getattr(named, '__module__', '')}:{named.__qualname__}"


def is_model_file(spec: Any) -> bool:
    """Whether a policy is given as the path of a saved model, or as a baseline's name."""
    return isinstance(spec, str | os.PathLike) and not IMPORT_PATH.fullmatch(os.fspath(spec))
