"""What a run is asked to do, and what does it."""

import dataclasses
import itertools
import math
import numbers
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from olcl_gym.agents.baselines import BASELINES, DEFAULT_BASELINES
from olcl_gym.backends import BACKENDS
from olcl_gym.conventions import DT, MODES, OPEN_LOOP, REACTIVE, REFERENCE
from olcl_gym.engine.protocols import protocol_settings
from olcl_gym.engine.settings import FAILURES, LONGEST_PLAN, POLICY_SETTINGS, Settings, names_in
from olcl_gym.engine.traffic_policy import TRAFFIC_NAMES
from olcl_gym.errors import SettingsError, check_choice, check_count
from olcl_gym.eval.results.rows import COLUMNS, Outcome
from olcl_gym.eval.stats.varied import REPLAN_EVERY, TRAFFIC
from olcl_gym.files import name_of, plain_json
from olcl_gym.metrics import Metric, casts, select, traffic_conduct
from olcl_gym.metrics.official import wosac
from olcl_gym.scenarios import ScenarioSource, choose, open_scenarios
from olcl_gym.waymax_state.installation import check_installation

if TYPE_CHECKING:
    from olcl_gym.eval.results.finished_run import Results

MOST_SEEDS = 1000
_ANY_PLANNER = {"action": "trajectory", "plan_steps": LONGEST_PLAN}

# One value of each varied setting that plays a part in an episode, by name.
Variant = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Job:
    """The checked arguments of `evaluate` that say what to drive and how. `evaluate` describes each."""

    policies: Mapping[str, Any]  # by name, as the user gave them, with log_replay
    scenarios: Any
    modes: tuple[str, ...]
    seeds: tuple[int, ...]
    backend: str
    backend_options: Mapping[str, Any]
    metrics: tuple[str, ...]
    traffic: Mapping[str, Any]  # the models by name, as the user gave them
    horizon: float
    stop_on_failure: bool
    start_noise: tuple[float, float, float]
    deterministic: bool
    limit: int | None
    batch_size: int | None
    replan_every: tuple[float, ...] = (DT,)  # from the shortest
    latency: float = 0.0
    controller: str = "default"
    duration: float | None = None
    perception_noise: tuple[float, float, float] = (0.0, 0.0, 0.0)
    drop_objects: float = 0.0
    occlusion: bool = False
    agents: str = "ego"
    protocol: str | None = None
    plan_source: str = "rollout"
    start_step: int | None = None
    tags: tuple[str, ...] = ()
    ids: Any = None  # a file that lists them, or the ids themselves
    timeout: float | None = None  # s for which one call of a policy may run
    gpus_per_worker: float = 0  # the share of a GPU, or the number of them, that each worker gets

    def __post_init__(self) -> None:
        if not self.modes or not self.metrics:
            raise SettingsError("Give at least one mode, and one metric.")
        for mode in MODES:
            for variant in self.variants(mode, _ANY_PLANNER):
                self.env_settings(mode, _ANY_PLANNER, variant)
        check_choice("plan_source", self.plan_source, ("rollout", "control"))
        if self.protocol is not None and self.backend != "builtin":
            raise SettingsError(
                f"The {self.protocol} protocol needs the builtin backend, not {self.backend}."
            )
        check_choice("agents", self.agents, ("ego", "all"))
        if self.agents == "all" and self.backend != "builtin":
            raise SettingsError(f'agents="all" needs the builtin backend, not {self.backend}.')
        check_count("limit", self.limit)
        check_count("batch_size", self.batch_size)
        if self.timeout is not None and not _is_between(0, self.timeout, math.inf):
            raise SettingsError(f"timeout must be a number of seconds above 0, not {self.timeout!r}.")
        if self.gpus_per_worker != 0 and not _is_between(0, self.gpus_per_worker, math.inf):
            raise SettingsError(f"gpus_per_worker must be a number from 0, not {self.gpus_per_worker!r}.")

    @property
    def is_repeatable(self) -> bool:
        """Whether the built-in engine moves everyone else, with its own traffic models or baselines."""
        specs = [spec for traffic in self.traffic.values() for spec in members_of(traffic)]
        are_ours = all(isinstance(spec, str) and spec in (*TRAFFIC_NAMES, *BASELINES) for spec in specs)
        return self.backend == "builtin" and are_ours

    def open_scenarios(self) -> ScenarioSource:
        """The scenes that the job's scenarios, tags and ids leave."""
        if self.ids is None or isinstance(self.ids, str | os.PathLike):
            return choose(self.scenarios, self.tags, self.ids)
        return open_scenarios(self.scenarios).filter(tags=self.tags or None, ids=self.ids)

    def baseline(self, name: str) -> str:
        """Which baseline a policy is, or "" if it is none."""
        spec = self.policies[name]
        return spec if isinstance(spec, str) and spec in BASELINES else ""

    def drives_together(self, name: str, policy: Any) -> bool:
        """Whether a policy may be given a batch of scenes. One that samples needs a seed for each."""
        return getattr(policy, "batched", True) and (self.deterministic or bool(self.baseline(name)))

    def variants(self, mode: str, of_policy: Mapping[str, Any]) -> list[Variant]:
        """The ways in which a policy drives each scene in one mode. What would be the same is there once."""
        values: dict[str, Iterable] = {}
        if mode == REACTIVE and self.backend in BACKENDS:  # any other has traffic of its own
            values[TRAFFIC] = self.traffic
        if mode != OPEN_LOOP:
            values[REPLAN_EVERY] = self.replan_every if _returns_plans(of_policy) else (DT,)
        return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]

    def env_settings(self, mode: str, of_policy: Mapping[str, Any], variant: Variant) -> Settings:
        """The settings of the env in which a policy drives in one mode, in one of its `variants`."""
        execution = {**variant, TRAFFIC: self.traffic[self.traffic_name(variant)]}
        if mode != OPEN_LOOP:
            execution["latency"] = self.latency
            if _returns_plans(of_policy):
                execution["controller"] = self.controller
        return Settings(
            mode=mode,
            horizon=self.horizon,
            duration=self.duration,
            perception_noise=self.perception_noise,
            drop_objects=self.drop_objects,
            occlusion=self.occlusion,
            start_noise=self.start_noise,
            start_step=self.start_step,
            terminate_on=FAILURES if self.stop_on_failure else (),
            **{name: value for name, value in of_policy.items() if name in POLICY_SETTINGS},
            **execution,
        )

    def traffic_name(self, variant: Variant) -> str:
        """The traffic model of a variant. Where traffic plays no part, that is the first."""
        return variant.get(TRAFFIC) or next(iter(self.traffic))

    def chosen_metrics(self) -> list[Metric]:
        """The table's metrics. Call this once the policies are imported, since they may declare some."""
        implied = []
        if "default" in self.metrics:
            is_usual = list(self.traffic.values()) == [Settings.traffic] or REACTIVE not in self.modes
            implied += [] if is_usual else [traffic_conduct.FAMILY]
            implied += [casts.FAMILY, wosac.FAMILY] if self.agents == "all" else []
        chosen = select([*self.metrics, *implied])
        if taken := {metric.name for metric in chosen} & {*COLUMNS, "item", "source", "origin", "trace"}:
            raise SettingsError(f"A metric cannot be called {min(taken)!r}: the run uses that name.")
        if any(metric.family == "waymax" for metric in chosen):
            check_installation()
        return chosen

    def as_json(self) -> dict[str, Any]:
        """The settings for run.json."""
        first = next(iter(self.traffic.values()))
        has_names = list(self.traffic) != [name_of_traffic(first)]
        # As pairs, since the order says which model is the main one, and equal dicts may differ in that.
        return plain_json(vars(self) | {TRAFFIC: list(self.traffic.items()) if has_names else first})


class Work(ABC):
    """A job cut into numbered tasks. A backend that brings its own episodes makes one from the `Job`.

    Attributes:
        metrics: The table's columns after `COLUMNS`.
        policies: The job's policies by name, as they were loaded. `evaluate` hashes their `files`.
        traffic: Its traffic models, likewise.
        identity: JSON values that decide the results, such as the scenes and the batch size. If one changes,
            the run is not resumed, and the message says "KEY changed". `evaluate` adds the job's settings,
            policies, traffic and metrics.
        tasks: How many there are. The table has their rows in that order.
        episodes: How many rows they should give in all, for the progress bar.
    """

    metrics: list[Metric]
    policies: Mapping[str, Any]
    traffic: Mapping[str, Any] = MappingProxyType({})
    identity: dict[str, Any]
    tasks: int
    episodes: int

    @abstractmethod
    def run(self, tasks: Collection[int], save: Callable[[int, Outcome], None], folder: Path) -> None:
        """Do these tasks, in any order, and `save` each, from any thread. `folder` is the run's.

        A resumed run asks again for each task in which an episode failed to run, and may call this twice.
        """

    def finish(self, results: "Results") -> None:  # noqa: B027
        """Write whatever else belongs in the run folder, once the table is there."""


def _returns_plans(of_policy: Mapping[str, Any]) -> bool:
    return of_policy.get("action") == "trajectory"


def _is_between(low: float, value: Any, high: float) -> bool:
    return isinstance(value, numbers.Real) and low < float(value) < high


def named_policies(policies: Any) -> dict[str, Any]:
    """One policy, a list, a dict, or None for the baselines, as a dict that starts with log_replay."""
    if isinstance(policies, Mapping):
        pairs = list(policies.items())
    else:
        specs = list(DEFAULT_BASELINES) if policies is None else policies
        specs = specs if isinstance(specs, list | tuple) else [specs]
        pairs = [spec if isinstance(spec, tuple) else (name_of(spec), spec) for spec in specs]
    named: dict[str, Any] = {REFERENCE: REFERENCE}
    for name, spec in pairs:
        _check_name("policy", name)
        earlier = named.setdefault(name, spec)
        if earlier is not spec and not (isinstance(spec, str) and earlier == spec):
            raise SettingsError(
                f"Two policies are called {name!r}. Name them: --policy NAME=POLICY, or {{name: policy}}."
            )
    return named


def named_traffic(traffic: Any) -> dict[str, Any]:
    """One traffic model, or a dict of several, as a dict by name. A list is one model: a mix."""
    # A dict of numbers is one model too: the arguments of Waymax's IDM.
    is_several = isinstance(traffic, Mapping) and not all(
        value is None or isinstance(value, numbers.Number) for value in traffic.values()
    )
    named = dict(traffic) if is_several else {name_of_traffic(traffic): traffic}
    for name in named:
        _check_name("traffic model", name)
        if name in MODES:
            raise SettingsError(f"A traffic model cannot be called {name!r}, as a mode is.")
    return named


def name_of_traffic(spec: Any) -> str:
    """What a traffic model is called if the user gives it no name."""
    return "idm" if isinstance(spec, Mapping) else "+".join(map(name_of, members_of(spec)))


def members_of(traffic: Any) -> list[Any]:
    """The policies of a mix, or else the one model."""
    return list(traffic) if isinstance(traffic, list | tuple) else [traffic]


def _check_name(kind: str, name: Any) -> None:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise SettingsError(f"A {kind}'s name must be printable text, not {name!r}.")


def listed(argument: str, values: Any) -> tuple[str, ...]:
    """The words in an argument that takes one name or number, a list of them, or text with commas."""
    texts = names_in(argument, str(values) if isinstance(values, numbers.Number) else values)
    return tuple(word for text in texts for word in str(text).replace(",", " ").split())


def chosen_modes(modes: str | Iterable[str]) -> tuple[str, ...]:
    """Those modes, in the usual order."""
    for mode in (modes := listed("modes", modes)):
        check_choice("mode", mode, MODES)
    return tuple(mode for mode in MODES if mode in modes)


def under_protocol(protocol: str | None, **given: Any) -> dict[str, Any]:
    """Fields of `Job`, with those that are None set by the protocol, or else to their defaults.

    Raises:
        SettingsError: If a value contradicts the protocol, which the run would then only claim to follow.
    """
    fixed = {} if protocol is None else protocol_settings(protocol)
    if "terminate_on" in fixed:
        fixed["stop_on_failure"] = bool(fixed.pop("terminate_on"))
    for name, value in fixed.items():
        if given[name] is not None and given[name] != value:
            raise SettingsError(
                f"The {protocol} protocol has {name}={value!r}, which contradicts {name}="
                f"{plain_json(given[name])!r}. Leave out one of the two."
            )
    defaults = vars(Settings()) | {"stop_on_failure": False} | fixed
    fields = {name: defaults[name] if value is None else value for name, value in given.items()}
    return fields | {TRAFFIC: named_traffic(fields[TRAFFIC])}


def chosen_intervals(replan_every: Any) -> tuple[float, ...]:
    """Those seconds between plans, each once, from the shortest."""
    try:
        seconds = {round(float(word), 6) for word in listed(REPLAN_EVERY, replan_every)}
    except ValueError:
        seconds = set()
    if not seconds:
        raise SettingsError(f"replan_every takes seconds, such as 0.5 or 0.1,0.5,2, not {replan_every!r}.")
    return tuple(sorted(seconds))


def chosen_seeds(seeds: int | Iterable[int]) -> tuple[int, ...]:
    """Those seeds, or that many from 0."""
    given = range(seeds) if isinstance(seeds, numbers.Integral) else seeds
    values = list(itertools.islice(given, MOST_SEEDS + 1)) if isinstance(given, Iterable) else []
    are_whole = all(isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**63 for seed in values)
    if not 0 < len(values) <= MOST_SEEDS or not are_whole:
        raise SettingsError(
            f"seeds must be a count from 1 to {MOST_SEEDS:,}, or whole numbers from 0, not {seeds!r}."
        )
    return tuple(dict.fromkeys(map(int, values)))
