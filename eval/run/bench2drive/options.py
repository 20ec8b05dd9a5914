"""The backend options of `olcl eval --backend bench2drive`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from olcl_gym.backends.bench2drive.base import Options
from olcl_gym.backends.bench2drive.server import parse_address
from olcl_gym.errors import SettingsError
from olcl_gym.eval.run.job import check_choice, listed

_PASSED_ON = ("routes", "route_ids", "root", "carla_root", "python", "maps", "traffic_seed", "timeout")
_OWN = ("sample", "gpus", "server", "retries", "record_clips")


@dataclass(frozen=True)
class Place:
    """Where one worker drives: on a running server, or on one that it launches on a GPU."""

    server: str | None = None
    gpu: int | None = None  # None leaves the choice to CARLA and to the agent


@dataclass(frozen=True)
class RunOptions:
    env: Options
    places: tuple[Place, ...]
    retries: int  # of a route on which the server or the evaluator failed
    record_clips: bool

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "RunOptions":
        for name in given:
            check_choice("Bench2Drive option", name, (*_PASSED_ON, *_OWN))
        env = Options(**{name: given[name] for name in _PASSED_ON if name in given})
        if "sample" in given:
            if env.route_ids is not None:
                raise SettingsError("Give --route-ids or --sample, not both.")
            env = dataclasses.replace(env, route_ids=f"balanced:{given['sample']}")
        servers = listed("server", given.get("server", ()))
        if len(set(map(parse_address, servers))) < len(servers):
            raise SettingsError("A server can run one route at a time, so give each --server once.")
        gpus = [_count("--gpus", gpu) for gpu in listed("gpus", given.get("gpus", ()))]
        places = (*(Place(server=server) for server in servers), *(Place(gpu=gpu) for gpu in gpus))
        return cls(
            env,
            places or (Place(),),
            _count("--retries", given.get("retries", 2)),
            bool(given.get("record_clips")),
        )


def _count(name: str, value: Any) -> int:
    if not str(value).isdecimal():
        raise SettingsError(f"{name} takes whole numbers from 0, not {value!r}.")
    return int(value)
