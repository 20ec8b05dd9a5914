"""Seeded damage to a nuPlan database, its map and a NAVSIM log.

For a long run under a 2 GB cap: python -m tests.scenarios.nuplan.fuzz 3000
"""

import collections
import contextlib
import os
import pickle
import random
import resource
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import open_scenarios
from olcl_gym.scenarios.codec import encode
from tests.scenarios.fuzz import ODD_ARRAYS, ODD_VALUES, drive, mutate_bytes, mutate_value
from tests.scenarios.nuplan.write import navsim_frames, write_dataset

ODD_CELLS = [
    None,
    0,
    -1,
    1001,
    2**63 - 1,
    1e300,
    float("inf"),
    4e6,
    "",
    "x",
    "1 2",
    "../x",
    b"",
    b"\0" * 8,
    b"GP\0\1",
]


def mutate_cells(path, rng):
    """Damage that leaves a sound SQLite file: odd values, damaged geometry, and missing rows or columns."""
    with contextlib.closing(sqlite3.connect(path)) as db, contextlib.suppress(sqlite3.Error):
        db.execute("PRAGMA synchronous = OFF")
        table = rng.choice(
            [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        )
        column = rng.choice([row[1] for row in db.execute(f"PRAGMA table_info({table})")])
        some = f"WHERE rowid % {rng.choice([1, 2, 7, 50])} = 0"
        db.create_function(
            "odd", 1, lambda cell: mutate_bytes(cell, rng) if type(cell) is bytes else rng.choice(ODD_CELLS)
        )
        update = f"UPDATE OR IGNORE {table} SET {column} ="
        query, values = rng.choice(
            [(f"{update} odd({column}) {some}", ()), (f"{update} ? {some}", [rng.choice(ODD_CELLS)])] * 3
            + [(f"{update} {column} + 1 {some}", ()), (f"DELETE FROM {table} {some}", ())]
            + [(f"ALTER TABLE {table} RENAME {column} TO other", ())]
        )
        db.execute(query, values)
        db.commit()


def run(folder, seeds):
    """Read one damaged data set for each seed. Anything but a checked scene or a named error is raised."""
    (log,) = write_dataset(folder, [open_scenarios("builtin:test:24")[3]])
    (database,), (pickled,), (city,) = (
        list(folder.rglob(name)) for name in ("*.db", "*.pkl", f"{log.city}/*/*.gpkg")
    )
    originals = {path: path.read_bytes() for path in (database, pickled, city)}
    frames, outcomes = navsim_frames(log)[:16], collections.Counter()
    for seed in seeds:
        rng = random.Random(seed)
        path = rng.choice(list(originals))
        if rng.random() < 0.4:
            path.write_bytes(mutate_bytes(originals[path], rng))
        elif path == pickled:
            path.write_bytes(pickle.dumps(mutate_value(frames, rng, ODD_VALUES + ODD_ARRAYS)))
        else:
            mutate_cells(path, rng)
        os.utime(path, ns=(seed, seed))  # so that no earlier version is taken from memory
        opened, start = pickled if path == pickled else database, time.process_time()
        try:
            encode(scene := open_scenarios(opened)[-1])
            drive(scene)
            outcomes["read"] += 1
        except ScenarioError as error:
            assert str(error).startswith(str(opened)), (seed, error)
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        outcomes["slowest ms"] = max(outcomes["slowest ms"], round(1000 * (time.process_time() - start)))
        path.write_bytes(originals[path])
        os.utime(path, ns=(-1, -1))
    return outcomes


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (2 * 2**30, 2 * 2**30))
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(run(Path(scratch), range(int(sys.argv[1])))))
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")
