"""What an attack on `idm` costs and finds, in processor time on one core, over a third of the real set."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import olcl_gym
from benchmarks.harness import Result, real_scenarios
from olcl_gym.scenarios import pack_scenarios


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        pack_scenarios(real_scenarios()[::3], store := Path(folder, "real.olcl"))
        options = {"out": Path(folder, "attack"), "overwrite": True, "workers": 1, "progress": False}
        olcl_gym.attack("log_replay", store, limit=2, **options)  # which loads the kernels
        began = time.process_time()
        attacks = olcl_gym.attack("idm", store, **options)
        seconds = (time.process_time() - began) / len(attacks.attacked)
        yield Result("Attack on idm, with its report", seconds, "s/scene", at_most=1)
        yield Result(
            "Attack on idm, scenes with a find", 100 * len(attacks.finds) / len(attacks.attacked), "%"
        )
