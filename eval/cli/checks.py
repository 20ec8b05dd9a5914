"""Which backends and extras work on this machine, and how to fix each that does not."""

import importlib.util
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from olcl_gym.errors import check_choice
from olcl_gym.waymax_state.installation import WaymaxUnavailableError, check_installation

EXTRAS = {
    "train": ("torch", "stable_baselines3", "sb3_contrib", "tensorboard"),
    "display": ("pygame", "moviepy"),
    "minari": ("minari", "h5py"),
    "carla": ("carla",),
    "nuplan": ("pyproj",),
    "pettingzoo": ("pettingzoo",),
    "ray": ("ray",),
}
PARTS = ("builtin", "waymax", "bench2drive", *EXTRAS)
TRIAL_SECONDS = 600  # a first run compiles

_STEP = """
import gymnasium, olcl_gym
env = gymnasium.make({env_id!r})
env.reset(seed=0)
env.step(env.action_space.sample())
"""
_BUILTIN = (
    _STEP.format(env_id="olcl/Drive-v0") + "import numba; print('stepped with Numba', numba.__version__)"
)
_WAYMAX = _STEP.format(env_id="olcl/Waymax-v0") + (
    "import jax; print('stepped with JAX', jax.__version__, 'on', jax.devices()[0].device_kind)"
)


@dataclass(frozen=True)
class Check:
    """The outcome of one check."""

    part: str  # a backend or an extra
    name: str  # what was checked
    ok: bool
    detail: str  # what was found, or else the fix


def diagnose(parts: Sequence[str] = PARTS, policies: Sequence[str] = ()) -> Iterator[Check]:
    """Check these backends and extras. `policies` are Bench2Drive agents to check with that backend."""
    for part in parts:
        check_choice("backend or extra", part, PARTS)
    for part in dict.fromkeys(parts):
        if part == "bench2drive":
            from olcl_gym.eval.cli.bench2drive_checks import checks

            yield from (Check(part, *result) for result in checks(policies=policies))
        elif part in EXTRAS:
            yield _check_extra(part)
        elif part == "waymax":
            yield _check_waymax()
        else:
            fix = "Reinstall olcl-gym in a fresh virtual environment."
            yield Check(part, "olcl/Drive-v0", *_trial(_BUILTIN, fix))


def _check_waymax() -> Check:
    try:
        check_installation()
    except WaymaxUnavailableError as error:
        return Check("waymax", "olcl/Waymax-v0", False, str(error))
    fix = "Waymax needs versions of JAX and TensorFlow that work together: see docs/waymax.md."
    return Check("waymax", "olcl/Waymax-v0", *_trial(_WAYMAX, fix))


def _check_extra(extra: str) -> Check:
    modules = ", ".join(EXTRAS[extra])
    fix = f"In your clone of olcl-gym, run `pip install '.[{extra}]'`."
    if missing := [module for module in EXTRAS[extra] if importlib.util.find_spec(module) is None]:
        return Check(extra, modules, False, f"Not installed: {', '.join(missing)}. {fix}")
    return Check(extra, modules, *_trial(f"import {modules}; print('imported')", fix))


def _trial(code: str, fix: str) -> tuple[bool, str]:
    """Run code in a new process, which a library may crash. Returns whether it ran, and its last line."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", code], capture_output=True, errors="replace", timeout=TRIAL_SECONDS
        )
    except subprocess.TimeoutExpired:
        return False, f"No answer within {TRIAL_SECONDS} s. {fix}"
    if done.returncode == 0:
        return True, done.stdout.splitlines()[-1]
    cause = done.stderr.strip().splitlines()[-1:] if done.returncode > 0 else []
    return False, f"{cause[0] if cause else f'Python crashed with status {done.returncode}'}. {fix}"
