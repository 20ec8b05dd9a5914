"""Streamed demonstrations on one core. A first pass reads the scenes, and a second already holds them."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from torch.utils.data import DataLoader

from benchmarks.harness import Result, real_scenarios
from olcl_gym.agents.training import demonstrations
from olcl_gym.scenarios import pack_scenarios, viewpoints, with_details

TARGET = 10_000
_PLANS = {"observation": "scene", "action": "trajectory", "plan_steps": 16, "plan_dt": 0.5}


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        store, views = Path(folder, "real.olcl"), Path(folder, "viewpoints.olcl")
        pack_scenarios(real_scenarios(), store)
        pack_scenarios([*map(with_details, real_scenarios())], detailed := Path(folder, "detailed.olcl"))
        pack_scenarios(viewpoints(real_scenarios()[:30]), views)
        for name, scenarios, settings, target in (
            ("vector", store, {}, TARGET),
            ("default view", store, _PLANS, TARGET),
            ("default view, lane borders in the store", detailed, _PLANS, TARGET),
            ("default view, shifts and 32 futures", store, _PLANS | {"perturbed": 1, "others": 32}, TARGET),
            ("default view, packed viewpoints", views, _PLANS, TARGET),
            ("default view, viewpoints made on the way", viewpoints(store)[:250], _PLANS, None),
        ):
            list(demonstrations("builtin:train:1", stream=True, **settings))  # loads the kernels
            loader = DataLoader(demonstrations(scenarios, stream=True, **settings), batch_size=None)
            for label, least in ("first", target), ("second", TARGET):
                yield Result(
                    f"Demonstrations, {name}, {label} pass", _rate(loader), "examples/s", at_least=least
                )


def _rate(loader: DataLoader) -> float:
    start = time.process_time()
    return sum(len(batch["step"]) for batch in loader) / (time.process_time() - start)


if __name__ == "__main__":
    for result in run():
        print(f"{result.name}: {result.value:,.0f} {result.unit}")
