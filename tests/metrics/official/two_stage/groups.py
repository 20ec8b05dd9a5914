"""Groups of frames for the two-stage aggregation. NAVSIM's own Python imports this too.

A group is a list of pairs of frames, (now, previous): the first stage, and then each start.
"""

import numpy as np

PARTS = ("nc", "dac", "ddc", "tlc", "ep", "ttc", "lk", "hc")
TIMES = np.arange(41) / 10


def frame(x, y, acceleration=0.0, heading=0.0, **parts):
    """The place is the plan's end in the first stage, and its start in the second."""
    motion = {"acceleration": acceleration + 0 * TIMES, "heading": heading + 0 * TIMES}
    return {"place": (x, y), **motion, **dict.fromkeys(PARTS, 1.0), **parts}


def worked_example(x, y):
    return [
        (frame(x, y, ep=0.8), frame(35, 0.1)),
        (frame(40, 0), frame(35, 0)),
        (frame(40, 0.5, 1.0, ep=0.6, lk=0), frame(35, 0.5, lk=0)),
        (frame(40, 1, dac=0), frame(35, 1, ttc=0, lk=0)),
        (frame(35, 0, nc=0.5), frame(30, 0, ep=0.4)),
    ]


def random_group(seed):
    rng = np.random.RandomState(seed)  # its draws are the same in every NumPy version

    def drawn(x, y):
        parts = {name: float(rng.rand() > 0.12) for name in PARTS}
        parts.update(ep=rng.rand(), nc=rng.choice([0, 0.5, 1, 1, 1, 1]), ddc=rng.choice([0.5, 1, 1, 1]))
        wave = np.sin(rng.uniform(0, 2) * TIMES + rng.uniform(0, 6))
        return frame(x, y, 1 + rng.uniform(0, 0.9) * wave, rng.normal(0, 0.05) * wave, **parts)

    starts = rng.normal(0, [4, 1], (rng.randint(5, 21), 2))
    ends = rng.normal(0, [4, 1.5], (2, 2))
    return [(drawn(*ends[0]), drawn(*ends[1])), *((drawn(x, y), drawn(x - 1, y)) for x, y in starts)]


GROUPS = 60
