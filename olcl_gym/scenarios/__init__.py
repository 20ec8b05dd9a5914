"""Scenarios: the type, readers, the built-in suite and the packed store."""

from olcl_gym.conventions import FeatureKind, LightState, ObjectKind
from olcl_gym.scenarios.build import Feature, Light, Track, make_scenario
from olcl_gym.scenarios.scenario import Scenario

__all__ = [
    "Feature",
    "FeatureKind",
    "Light",
    "LightState",
    "ObjectKind",
    "Scenario",
    "Track",
    "make_scenario",
]
