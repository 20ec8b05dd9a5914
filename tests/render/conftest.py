import pytest

import olcl_gym
from olcl_gym.scenarios import Track
from tests.helpers import scene

ODD_POLICY, ODD_SCENE = "../<b>é 1", "a/b: $(c)"


def broken(observation):
    raise RuntimeError("no action")


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Driving straight on hits a parked car in one scene of three. One policy never runs."""
    scenes = [
        scene(id="clear"),
        scene(Track.straight(40, 0), id=ODD_SCENE),
        scene(Track.straight(40, 4), id="beside"),
    ]
    return olcl_gym.evaluate(
        {ODD_POLICY: "constant_velocity", "brake": "brake", "broken": broken},
        scenes,
        out=tmp_path_factory.mktemp("run é") / "run",
        metrics=["safety", "progress", "realism"],
        workers=1,
        report=False,
        progress=False,
    )
