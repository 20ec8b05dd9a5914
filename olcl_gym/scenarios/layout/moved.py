"""Lay a scenario out again after its tracks have moved, which is much faster than from the start."""

import dataclasses

import numpy as np

from olcl_gym.scenarios.layout.build import lay_out_tracks, place_log_on_route, trace_paths
from olcl_gym.scenarios.layout.parts import Layout
from olcl_gym.scenarios.scenario import Tracks


def with_tracks(layout: Layout, tracks: Tracks) -> Layout:
    """The layout with other states of the same tracks. The ego must be valid at the same steps."""
    log, objects = lay_out_tracks(tracks)
    shared = dataclasses.replace(layout.shared, **objects)
    trace_paths(shared)
    blanks = {name: np.zeros_like(getattr(layout.mission, name)) for name in ("log_arcs", "leeway")}
    mission = dataclasses.replace(layout.mission, log=log, **blanks)
    place_log_on_route(mission)
    return Layout(shared, mission)
