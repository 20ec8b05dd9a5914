"""Tags that say what happens in a scene."""

from olcl_gym.scenarios.route import Course
from olcl_gym.scenarios.scenario import Lights, Tracks


def derive_tags(tracks: Tracks, lights: Lights, course: Course) -> list[str]:
    """The tags that the log earns."""
    return ["signalised"] if lights.states.any() else []
