"""Scenarios: the type, readers, the built-in suite and the packed store."""

from olcl_gym.conventions import FeatureKind, LightState, ObjectKind
from olcl_gym.scenarios.build import Feature, Light, Track, make_scenario
from olcl_gym.scenarios.check import check_scenario
from olcl_gym.scenarios.details import with_details
from olcl_gym.scenarios.opening import Scenarios, choose, open_scenarios, viewpoints
from olcl_gym.scenarios.packing import pack_scenarios
from olcl_gym.scenarios.scenario import Polylines, Scenario, StaticKind
from olcl_gym.scenarios.source import ScenarioSource

__all__ = [
    "Feature",
    "FeatureKind",
    "Light",
    "LightState",
    "ObjectKind",
    "Polylines",
    "Scenario",
    "ScenarioSource",
    "Scenarios",
    "StaticKind",
    "Track",
    "check_scenario",
    "choose",
    "make_scenario",
    "open_scenarios",
    "pack_scenarios",
    "viewpoints",
    "with_details",
]
