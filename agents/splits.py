"""Which scenes train, and which are held out."""

import warnings
from collections.abc import Iterator

from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.scenarios import Scenarios, ScenarioSource, open_scenarios
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.scene import Scene

TRAINING = "builtin:train"
VALIDATION = "builtin:test:100:1"  # another seed than "builtin", which stays unseen until the final test
MOST_HELD_OUT = 100


def split(
    scenarios: Scenarios, held_out: Scenarios | int | None, limit: int | None = None
) -> tuple[ScenarioSource, ScenarioSource]:
    """At most `limit` scenes to train on, and those to evaluate on.

    `held_out` is other scenes, or how many to take off the end. By default that is a tenth, up to 100.
    """
    source = open_scenarios(scenarios)
    if held_out is None:
        is_builtin = isinstance(scenarios, str) and scenarios.startswith(TRAINING)
        held_out = VALIDATION if is_builtin else min(-(-len(source) // 10), MOST_HELD_OUT)
    if isinstance(held_out, int):
        if not 0 < held_out < len(source):
            raise SettingsError(
                f"Cannot hold out {held_out} of {len(source)} scenes: both sides need at least one. "
                "Give another count, or other scenes, as held_out."
            )
        source, held_out = source[:-held_out], source[-held_out:]
    return source[:limit], open_scenarios(held_out)


def prepared(source: ScenarioSource, limit: int | None = None) -> Iterator[Scene]:
    """The scenes in order. An unreadable one is named in a warning, unless none can be read."""
    errors, indices = [], range(len(source))[:limit]
    for index in indices:
        try:
            yield prepare(source[index])
        except ScenarioError as error:
            errors.append(error)
            if len(errors) == len(indices):
                raise errors[0] from None
            warnings.warn(f"Skipped a scenario: {error}", stacklevel=2)
