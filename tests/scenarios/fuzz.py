"""Seeded mutation of valid files.

For a long run under a 2 GB cap: python -m tests.scenarios.fuzz 10000 [FILE...]
"""

import collections
import json
import pickle
import random
import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np

from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import open_scenarios
from olcl_gym.scenarios.codec import encode
from olcl_gym.scenarios.store import write_store
from tests.scenarios import samples
from tests.scenarios.protos import tfrecord

WORDS = [
    b"\xff" * 8,
    b"\0" * 8,
    b"\xff\xff\xff\x7f",
    b"\0\0\xc0\x7f",
    b"\0\0\0\0\0\0\xf0\x7f",
    b"9e99",
    b"null",
]
ODD_VALUES = [
    None,
    True,
    -1,
    2**63,
    2**70,
    1e300,
    4e4,
    0.0,
    "",
    "x",
    "\ud800",
    [],
    {},
    [[]],
    [None],
    {"x": 1},
]
ODD_ARRAYS = [np.empty(0), np.zeros((91, 0)), np.ones((91, 3, 2)), np.array(1.0), np.full((91, 3), np.nan)]


def mutate_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, span = (
            rng.randrange(rng.choice([64, len(content) + 1, len(content) + 1])),
            rng.choice([1, 4, 200]),
        )
        word = rng.choice([*WORDS, *(rng.randbytes(1) for _ in WORDS)])
        stop, new = rng.choice(
            [(at + len(word), word)] * 6 + [(at + span, b""), (at, content[at : at + span]), (None, b"")]
        )
        content[at:stop] = new
    return bytes(content)


def mutate_value(value, rng, odd):
    """A copy of nested data, with one value somewhere in it replaced, dropped or scrambled."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        value, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.05:
            del value[key]
        else:
            value[key] = mutate_value(value[key], rng, odd)
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind != "U" and rng.random() < 0.7:
        noise = np.random.default_rng(rng.getrandbits(32)).normal(size=value.shape)
        return rng.choice([value + noise * rng.choice([0.3, 5, 300]), value[::-1], value[:-1], value * 0])
    return rng.choice(odd)


def _mutators(folder, originals):
    """Functions that write a mutated file. Most mend the checksums, so that the damage gets past them."""

    def plain(content):
        return lambda path, rng: path.write_bytes(mutate_bytes(content, rng))

    def record(payload):
        return lambda path, rng: path.write_bytes(tfrecord(mutate_bytes(payload, rng)))

    def store(path, rng, damage=mutate_bytes):
        # The writer takes the tags from the scene, which it could not do once that is damaged.
        with path.open("wb") as stream, mock.patch("olcl_gym.scenarios.store.tags_of", lambda _: []):
            write_store(stream, [("sample", damage(packed, rng), b"")])

    def pickled(path, rng):
        path.write_bytes(pickle.dumps(mutate_value(rng.choice(scenes), rng, ODD_VALUES + ODD_ARRAYS)))

    def written(path, rng):
        path.write_text(json.dumps(mutate_value(rng.choice(dialects), rng, ODD_VALUES)))

    scenes = [samples.scenarionet(), samples.scenarionet(old=True)]
    dialects = [samples.gpudrive(dialect=dialect) for dialect in ("current", "early", "nocturne")]
    packed = encode(open_scenarios(samples.write(folder / "seed", samples.FILES["proto"]()))[0])
    store(folder / "seed", None, lambda payload, _: payload)
    files = [make() for make in samples.FILES.values()] + [(folder / "seed").read_bytes()]
    files += [pickle.dumps(scenes[0], protocol) for protocol in (2, 5)]
    mutators = [record(samples.proto()), record(samples.example()), store, pickled, written] * 3
    real = [
        record(p.read_bytes()[12:-4]) if "tfrecord" in p.name else plain(p.read_bytes()) for p in originals
    ]
    return [*mutators, *map(plain, files), *real]


def drive(scene):
    """Whatever passes the check has to be safe for the engine."""
    env = gym.make("olcl/Drive-v0", scenarios=scene, mode="reactive", disable_env_checker=True)
    observation, ended = env.reset(seed=0)[0], False
    while not ended:
        assert np.isfinite(observation).all()
        observation, reward, terminated, truncated, _ = env.step(np.zeros(2, np.float32))
        assert np.isfinite(reward)
        ended = terminated or truncated


def run(folder, seeds, originals=()):
    """Read one mutated file for each seed. Anything but a checked scene or a named error is raised."""
    mutators, path, outcomes = _mutators(folder, originals), folder / "mutated.olcl", collections.Counter()
    for seed in seeds:
        rng = random.Random(seed)
        rng.choice(mutators)(path, rng)
        start = time.process_time()
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                scenes = list(open_scenarios(path))
            for scene in scenes:
                encode(scene)
                drive(scene)
            outcomes["read"] += 1
        except ScenarioError as error:
            assert str(error).startswith(str(path)), seed
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        outcomes["slowest ms"] = max(outcomes["slowest ms"], round(1000 * (time.process_time() - start)))
    return outcomes


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (2 * 2**30, 2 * 2**30))
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(run(Path(scratch), range(int(sys.argv[1])), [Path(name) for name in sys.argv[2:]])))
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")
