"""Say why a score is low: which sub-score, at which step, and with whom."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from olcl_gym.conventions import Array
from olcl_gym.metrics.registry import Metric
from olcl_gym.scenarios.scenario import Scenario


class Fault(NamedTuple):
    """A sub-score that fell, or an infraction."""

    cause: str
    value: float  # the sub-score, or the infraction's factor
    step: int  # of the log
    other: str = ""  # the id of the object involved
    plan: int | None = None  # the step at which the plan was made

    def __str__(self) -> str:
        other = f" with {self.other}" if self.other else ""
        plan = "" if self.plan is None else f" in the plan of step {self.plan}"
        value = min(self.value, 0.99)  # a fault must not round to full marks
        return f"{self.cause} {value:.2g} at step {self.step}{other}{plan}"


def object_id(scenario: Scenario, track: int) -> str:
    """A track's id, or its number if a live simulator added it. Empty for -1."""
    return "" if track < 0 else scenario.tracks.ids[track] if track < len(scenario.tracks.ids) else str(track)


def faults_in(
    scenario: Scenario, names: Sequence[str], findings: Array, start: int, is_plan: bool = False
) -> list[Fault]:
    """The faults among one path's `FINDING`s, whose steps count from `start`."""
    return [
        Fault(name, value, start + step, object_id(scenario, other), start if is_plan else None)
        for name, (value, step, other) in zip(names, findings.tolist(), strict=True)
        if step >= 0 and value < 1
    ]


def trace_metrics(score: str, family: str, modes: tuple[str, ...]) -> tuple[Metric, ...]:
    """The columns that explain a score."""
    columns: tuple[tuple[str, str, Literal["number", "text"], str], ...] = (
        ("zero_cause", "", "text", f"This names the term that first made `{score}` 0."),
        ("zero_step", "step", "number", f"`{score}` first became 0 at this log step."),
        ("faults", "", "text", f"This lists what lowered `{score}`, each with its value, step and object."),
    )
    return tuple(
        Metric(f"{score}_{name}", family, unit, None, description, modes, kind)
        for name, unit, kind, description in columns
    )


def trace_values(score: str, faults: Sequence[Fault], gates: Collection[str]) -> dict[str, float | str]:
    """The values of `trace_metrics`. A 0 in one of the `gates` makes the score 0."""
    values: dict[str, float | str] = {f"{score}_faults": "; ".join(map(str, faults))}
    zeros = [fault for fault in faults if fault.value == 0 and fault.cause in gates]
    if zeros:
        first = min(zeros, key=lambda fault: fault.step)
        values |= {f"{score}_zero_cause": first.cause, f"{score}_zero_step": float(first.step)}
    return values
