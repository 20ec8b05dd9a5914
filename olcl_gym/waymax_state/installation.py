"""Find Waymo's Waymax without importing anything else of that name, and set JAX up."""

import functools
import importlib
import importlib.metadata
import importlib.util
import os
from pathlib import Path

import platformdirs

from olcl_gym.errors import OlclError

HOW_TO_INSTALL = (
    "Install Waymax by Waymo's instructions: https://github.com/waymo-research/waymax#installation. "
    "Do not `pip install waymax`: the PyPI package of that name is not Waymo's."
)


class WaymaxUnavailableError(OlclError, ImportError):
    """Waymax is missing or broken, or something else has its name."""


def check_installation() -> None:
    """Raise an error that names the fix, unless `import waymax` would find Waymo's. Imports nothing."""
    # Waymo's own distribution is called waymo-waymax.
    if stranger := next(iter(importlib.metadata.distributions(name="waymax")), None):
        raise WaymaxUnavailableError(
            f"The installed package waymax {stranger.version} is not Waymo's simulator, so it was not "
            f"imported. Remove it with `pip uninstall waymax`. {HOW_TO_INSTALL}"
        )
    spec = importlib.util.find_spec("waymax")
    if spec is None or spec.origin is None:
        raise WaymaxUnavailableError(f"Waymax is not installed. {HOW_TO_INSTALL}")
    if not (Path(spec.origin).parent / "env" / "planning_agent_environment.py").is_file():
        raise WaymaxUnavailableError(
            f"`import waymax` would load {spec.origin}, which is not Waymo's simulator, so it was not "
            f"imported. Rename or remove it. {HOW_TO_INSTALL}"
        )


@functools.cache
def load_waymax() -> None:
    """Import Waymax, or say why that cannot be done."""
    check_installation()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    try:
        configure_jax()
        importlib.import_module("waymax.env")
    except Exception as error:
        raise WaymaxUnavailableError(
            f"Waymax is installed, but importing it failed ({type(error).__name__}: {error}). "
            f"It needs JAX and TensorFlow. {HOW_TO_INSTALL}"
        ) from error


@functools.cache
def configure_jax() -> None:
    """Take GPU memory as needed, and keep compiled code on disk, unless the user has chosen otherwise."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("olcl-gym") / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
