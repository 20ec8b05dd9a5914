"""What the search finds, and how a find becomes an ordinary scenario."""

import dataclasses
from typing import NamedTuple

from olcl_gym.agents.attack import verdicts
from olcl_gym.agents.attack.changes import EGO_SHIFT
from olcl_gym.agents.attack.variants import Variant
from olcl_gym.agents.attack.witnesses import Witness
from olcl_gym.scenarios.limits import MAX_TEXT
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.sim.drive import Drive


class Crash(NamedTuple):
    """A variant in which the policy runs into the changed road user."""

    variant: Variant
    drive: Drive  # the policy's
    step: int


class Find(NamedTuple):
    """A variant that passes every gate."""

    variant: Variant
    drive: Drive  # the policy's
    step: int  # of the crash
    witness: Witness


def as_scenario(find: Find, label: str) -> Scenario:
    """A find as an ordinary scenario, whose id is the original's with "+" and this label."""
    variant, original = find.variant, find.variant.original.scenario
    change = variant.change[0]
    parts = {
        "slower": change["speed"] < 0,
        "faster": change["speed"] > 0,
        "swerve": change["offset"] != 0,
        "ego_start": any(change[name] for name in EGO_SHIFT),
    }
    tags = [
        *(tag for tag in original.tags if not tag.startswith(("attack", "change_", "witness_"))),
        "attack",
        f"attack_{verdicts.weakness(variant, find.drive, find.step)}",
        *(f"change_{name}" for name, is_there in parts.items() if is_there),
        f"witness_{find.witness.grade}",
    ]
    return dataclasses.replace(
        original,
        id=f"{original.id[-(MAX_TEXT - len(label) - 1) :]}+{label}",
        tracks=variant.tracks,
        tags=tuple(tags),
        parent=original.parent or original.id,
    )
