"""The settings with which a benchmark runs its own episodes."""

from typing import Any

from olcl_gym.errors import check_choice

PROTOCOLS: dict[str, dict[str, Any]] = {
    "nuplan": {"controller": "lqr", "traffic": "nuplan", "duration": 15.0, "horizon": 8.0, "terminate_on": ()}
}


def protocol_settings(name: str) -> dict[str, Any]:
    """A benchmark's keyword arguments for an env. Its controller needs `action="trajectory"`."""
    check_choice("protocol", name, PROTOCOLS)
    return dict(PROTOCOLS[name])
