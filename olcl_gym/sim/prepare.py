"""Turn a scenario into a scene."""

from olcl_gym.scenarios.layout.blocks import from_block
from olcl_gym.scenarios.layout.build import lay_out
from olcl_gym.scenarios.layout.parts import Layout
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.source import ScenarioSource
from olcl_gym.sim.scene import Scene


def prepare(scenario: Scenario, live: bool = False, version_1: bool = False) -> Scene:
    """Lay a checked scenario out for the kernels.

    Args:
        scenario: The scenario to drive.
        live: Whether a simulator supplies the future, so that there is no log after the start. The goal,
            `log_arcs[-1]` in any scene, is then `PAST_GOAL` before the route's end.
        version_1: Whether to move things as the engine did for version 1 runs. Those runs keep no
            states, so their drives are replayed.
    """
    return Scene(scenario, *lay_out(scenario, live, version_1), scenario.start_step)


def read_scene(source: ScenarioSource, index: int) -> Scene:
    """One scene of a source, as its store holds it if that has it ready."""
    scenario, block = source[index], source.read_block(index)
    layout = None if block is None else from_block(block)
    return (
        Scene(scenario, *layout, scenario.start_step)
        if layout and _is_of(layout, scenario)
        else prepare(scenario)
    )


def _is_of(layout: Layout, scenario: Scenario) -> bool:
    """Whether the sizes agree, so that no index into the one can overrun the other."""
    shared, sizes = (
        layout.shared,
        (scenario.tracks.valid.shape, scenario.lights.states.shape, scenario.road_map.kinds.shape),
    )
    return (
        shared.state_at.shape,
        shared.light_states.shape,
        shared.speed_limits.shape,
    ) == sizes and layout.mission.own_start == scenario.start_step
