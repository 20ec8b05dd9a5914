"""Which scenes train, and which are held out."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator

from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.scenarios import Scenarios, ScenarioSource, open_scenarios
from olcl_gym.sim.prepare import read_scene
from olcl_gym.sim.scene import Scene

TRAINING = "builtin:train"
VALIDATION = "builtin:test:100:1"  # another seed than "builtin", which stays unseen until the final test
MOST_HELD_OUT = 100


def split(
    scenarios: Scenarios, held_out: Scenarios | int | None, limit: int | None = None
) -> tuple[ScenarioSource, ScenarioSource]:
    """At most `limit` scenes to train on, and those to evaluate on.

    `held_out` is other scenes, or how many to take off the end. By default that is a tenth, up to 100.
    Viewpoints of a scene that is held out are not trained on.
    """
    source = open_scenarios(scenarios)
    if held_out is None:
        is_builtin = isinstance(scenarios, str) and scenarios.startswith(TRAINING)
        held_out = VALIDATION if is_builtin else min(-(-len(source) // 10), MOST_HELD_OUT)
    if isinstance(held_out, int):
        first = _before_family(source, len(source) - held_out) if 0 < held_out < len(source) else 0
        if not first:
            raise SettingsError(
                f"Cannot hold out {held_out} of {len(source)} scenes: both sides need at least one. "
                "Give another count, or other scenes, as held_out."
            )
        source, held_out = source[:first], source[-held_out:]
    return source[:limit], open_scenarios(held_out)


def prepared(source: ScenarioSource, limit: int | None = None) -> Iterator[Scene]:
    """The scenes in order. An unreadable one is named in a warning, unless none can be read."""
    errors, indices = dict[int, ScenarioError](), range(len(source))[:limit]
    yield from (scene for _, scene in readable(source, indices, errors))
    if len(errors) == len(indices):
        raise errors[0]


def readable(
    source: ScenarioSource, indices: Iterable[int], errors: dict[int, ScenarioError]
) -> Iterator[tuple[int, Scene]]:
    """Some scenes, each with its index. An unreadable one is named in a warning, and added to `errors`."""
    for index in indices:
        try:
            yield index, read_scene(source, index)
        except ScenarioError as error:
            errors[index] = error.with_traceback(None)
            if len(errors) < len(source):  # the caller raises the error of a source with nothing in it
                warnings.warn(f"Skipped a scenario: {error}", stacklevel=2)


def _before_family(source: ScenarioSource, first: int) -> int:
    """Where the scenes begin that share a parent with this one, as the viewpoints of one log do."""
    with contextlib.suppress(ScenarioError):
        parent = source[first].parent
        while parent is not None and first > 0 and source[first - 1].parent == parent:
            first -= 1
    return first
